#include "dataplane/shard/reader.h"

namespace mx::dataplane {

std::span<char> Reader::input_space(const Connection& connection) {
  const std::span<char> rest_of_frame = FrameAssembler::space(connection);
  return rest_of_frame.empty() ? buffer_.space() : rest_of_frame;
}

void Reader::on_data(Connection& connection, std::string_view bytes) {
  connection.last_heard = context_.now;
  Block* const block = buffer_.take(bytes);
  const std::optional<CloseReason> fault =
      connection.backlog.empty() ? splitter_.read(connection, bytes, block) : std::nullopt;
  if (!bytes.empty()) keep_for_later(connection, bytes);  // after a fault too: the close counts what it discards
  if (fault) return close(connection, *fault);
  check_memory(connection);
}

void Reader::on_end(Connection& connection, bool failed) {
  connection.input_ended = true;
  connection.input_failed = failed;
  read_backlog(connection, 0);
}

// A recording has the peer's last messages ahead of its leaving.
void Reader::close(Connection& connection, CloseReason reason) {
  recording_.hand_over();
  connections_.close(connection, reason);
}

void Reader::keep_for_later(Connection& connection, std::string_view bytes) {
  if (connection.backlog.empty()) context_.counters.backlogged_connections.add();
  connection.backlog.append(bytes, context_.pool);
  if (connection.backlog.bytes() >= kStopReadingFromBytes || read_limit_bytes_ != SIZE_MAX) {
    if (!std::exchange(connection.reading_stopped, true)) context_.transport.stop_reading(connection.handle.stream);
  }
}

// Past the limit, nothing more is routed until the control thread has made room.
void Reader::check_memory(Connection& connection) {
  connections_.gauge_input(connection);
  if (check_memory_limit() && connection.holds == 0) held_for_memory_.push_back(connections_.hold(connection));
}

bool Reader::check_memory_limit() {
  context_.memory.publish_if_changed_much();
  limit_reads(std::min(read_limit_bytes_, context_.memory.read_limit_bytes()));
  if (!context_.shared.memory.exceeded()) [[likely]] {
    return false;
  }
  ask_for_relief();
  return true;
}

void Reader::ask_for_relief() {
  if (!std::exchange(awaits_relief_, true)) context_.tell_control(MemoryTight{});
}

void Reader::limit_reads(std::size_t bytes) {
  if (std::exchange(read_limit_bytes_, bytes) != bytes) context_.transport.limit_reads(bytes);
}

void Reader::on_tick() {
  limit_reads(context_.memory.read_limit_bytes());
  if (assembler_.is_starved()) ask_for_relief();
}

void Reader::on_memory_relieved() {
  awaits_relief_ = false;
  connections_.release_all(held_for_memory_);
  limit_reads(context_.memory.read_limit_bytes());
}

bool Reader::resume_released() {
  assembler_.pass_the_permit();
  const bool has_searched = splitter_.advance_searches();
  if (connections_.runnable.empty()) return has_searched;
  resuming_.swap(connections_.runnable);
  for (const ConnectionHandle handle : resuming_) {
    Connection* const connection = connections_.find(handle);
    if (connection == nullptr) continue;
    connection->runnable = false;
    read_backlog(*connection, kReadBudgetBytes);
  }
  resuming_.clear();
  return true;
}

void Reader::drain(Connection& connection) { read_backlog(connection, SIZE_MAX); }

void Reader::read_backlog(Connection& connection, std::size_t budget_bytes) {
  InputBacklog& backlog = connection.backlog;
  for (std::size_t done_bytes = 0; !backlog.empty() && splitter_.may_read(connection) && done_bytes < budget_bytes;) {
    std::string_view unread = backlog.front();
    const std::optional<CloseReason> fault = splitter_.read(connection, unread, backlog.front_block());
    const std::size_t read_bytes = backlog.front().size() - unread.size();
    backlog.consume(read_bytes, context_.pool);
    done_bytes += read_bytes;
    connection.last_heard = context_.now;
    if (backlog.empty()) context_.counters.backlogged_connections.subtract();
    if (fault) return close(connection, *fault);
    check_memory(connection);
  }
  if (!backlog.empty()) {
    if (splitter_.may_read(connection)) connections_.make_runnable(connection);
  } else if (connection.input_ended) {
    // A welcome is seen through, so that even a peer that leaves at once is registered and unregistered in order.
    if (connection.state == Connection::State::kAdmitting) return;
    close(connection, connection.input_failed ? CloseReason::kReadFailed : CloseReason::kPeerClosed);
  } else if (std::exchange(connection.reading_stopped, false)) {
    context_.transport.resume_reading(connection.handle.stream);
  }
}

}  // namespace mx::dataplane
