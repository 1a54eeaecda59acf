// The reader's bytes: holding, resuming and splitting them. reader_frames.cc has what it does with a frame.
#include "dataplane/shard/reader.h"

namespace mx::dataplane {

Reader::Reader(ShardContext& context, Connections& connections, Writer& writer, Forwarder& forwarder,
               RecordBuffer& records)
    : context_(context),
      connections_(connections),
      writer_(writer),
      forwarder_(forwarder),
      records_(records),
      router_(context, forwarder, records, parser_) {}

void Reader::on_data(Connection& connection, std::string_view bytes) {
  connection.last_heard = context_.now;
  if (connection.backlog.empty() && may_read(connection)) {
    bytes = read(connection, bytes);
  }
  if (!bytes.empty()) keep_for_later(connection, bytes);  // after a fault too: the close counts what it discards
  if (fault_) return close(connection, *std::exchange(fault_, std::nullopt));
  check_memory(connection);
}

void Reader::on_end(Connection& connection, bool failed) {
  connection.input_ended = true;
  connection.input_failed = failed;
  read_backlog(connection, 0);
}

// A recording has the peer's last messages ahead of its leaving.
void Reader::close(Connection& connection, CloseReason reason) {
  records_.hand_over();
  connections_.close(connection, reason);
}

void Reader::keep_for_later(Connection& connection, std::string_view bytes) {
  if (connection.backlog.empty()) context_.counters.backlogged_connections.add();
  connection.backlog.append(bytes, context_.pool);
  if (connection.backlog.bytes() >= kPauseFromBytes && !std::exchange(connection.transport_paused, true)) {
    context_.transport.pause(connection.handle.stream);
  }
}

// Nothing more is read until the control thread has shed whoever holds the most.
void Reader::check_memory(Connection& connection) {
  if (!context_.shared.memory.exceeded()) [[likely]] {
    return;
  }
  if (!std::exchange(awaits_relief_, true)) context_.tell_control(MemoryExceeded{});
  if (connection.holds == 0) held_for_memory_.push_back(connections_.hold(connection));
}

void Reader::on_memory_relieved() {
  awaits_relief_ = false;
  connections_.release_all(held_for_memory_);
}

bool Reader::resume_released() {
  if (connections_.runnable.empty()) return false;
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
  for (std::size_t done_bytes = 0; !backlog.empty() && may_read(connection) && done_bytes < budget_bytes;) {
    const std::size_t read_bytes = backlog.front().size() - read(connection, backlog.front()).size();
    backlog.consume(read_bytes, context_.pool);
    done_bytes += read_bytes;
    if (backlog.empty()) context_.counters.backlogged_connections.subtract();
    if (fault_) return close(connection, *std::exchange(fault_, std::nullopt));
    check_memory(connection);
  }
  if (!backlog.empty()) {
    if (may_read(connection)) connections_.make_runnable(connection);
  } else if (connection.input_ended) {
    // A welcome is seen through, so that even a peer that leaves at once is registered and unregistered in order.
    if (connection.state == Connection::State::kAdmitting) return;
    close(connection, connection.input_failed ? CloseReason::kReadFailed : CloseReason::kPeerClosed);
  } else if (std::exchange(connection.transport_paused, false)) {
    context_.transport.resume(connection.handle.stream);
  }
}

std::string_view Reader::read(Connection& connection, std::string_view bytes) {
  forwarder_.set_sender(connection);
  while (!bytes.empty() && !fault_ && may_read(connection)) {
    if (connection.partial_frame == nullptr) read_whole_frames(connection, bytes);
    if (!bytes.empty() && !fault_ && may_read(connection)) assemble(connection, bytes);
  }
  return bytes;
}

// The hot loop: frames are checked and routed where they lie.
void Reader::read_whole_frames(Connection& connection, std::string_view& bytes) {
  const char* at = bytes.data();
  const char* const end = at + bytes.size();
  while (static_cast<std::size_t>(end - at) >= proto::kHeaderBytes) {
    const std::size_t body_bytes = proto::read_header(at).body_bytes;
    const std::size_t size = proto::kHeaderBytes + body_bytes;
    if (size > static_cast<std::size_t>(end - at) || !check_length(connection, body_bytes)) break;
    Run frame{.bytes = {at, size}, .dialect = connection.dialect};
    at = take_frame(connection, frame, end);
    if (fault_ || !may_read(connection)) [[unlikely]] {
      break;
    }
  }
  forwarder_.finish_run();
  bytes = {at, end};
}

// Gathers a frame that spans reads. Its block grows with the bytes that came, never with the length it declares.
void Reader::assemble(Connection& connection, std::string_view& bytes) {
  Block*& partial = connection.partial_frame;
  const std::size_t have_bytes = partial != nullptr ? partial->size : 0;
  std::size_t frame_bytes = proto::kHeaderBytes;
  const bool knows_length = have_bytes >= proto::kHeaderBytes || (have_bytes == 0 && bytes.size() >= frame_bytes);
  if (knows_length) frame_bytes += proto::read_header(partial != nullptr ? partial->data() : bytes.data()).body_bytes;
  if (knows_length && !check_length(connection, frame_bytes - proto::kHeaderBytes)) return;

  const std::string_view piece = bytes.substr(0, frame_bytes - have_bytes);
  bytes.remove_prefix(piece.size());
  if (partial == nullptr || partial->spare() < piece.size()) {
    const std::size_t arrived_bytes = have_bytes + piece.size();
    const std::size_t allowed_bytes = std::max(std::min(8 * arrived_bytes, proto::kMiB), 2 * arrived_bytes);
    Block* const grown = context_.pool.allocate(std::min(frame_bytes, allowed_bytes));
    if (partial != nullptr) {
      grown->append(partial->bytes());
      context_.pool.release(partial);
    }
    partial = grown;
  }
  partial->append(piece);

  if (!knows_length) {
    if (partial->size == proto::kHeaderBytes) check_length(connection, proto::read_header(partial->data()).body_bytes);
  } else if (partial->size == frame_bytes) {
    Run frame{.bytes = partial->bytes(), .block = partial, .dialect = connection.dialect};
    take_frame(connection, frame, frame.bytes.end());
    context_.pool.release(std::exchange(partial, nullptr));
  }
}

bool Reader::check_length(const Connection& connection, std::size_t body_bytes) {
  const bool is_welcome = connection.state == Connection::State::kUnwelcomed;
  if (body_bytes - 1 < (is_welcome ? proto::kMaxControlBytes : context_.settings.max_message_bytes)) [[likely]] {
    return true;
  }
  fault_ = body_bytes == 0 ? CloseReason::kEmptyFrame : CloseReason::kFrameTooLong;
  return false;
}

}  // namespace mx::dataplane
