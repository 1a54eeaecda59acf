#include "dataplane/shard/frame_assembler.h"

namespace mx::dataplane {

std::optional<std::size_t> FrameAssembler::declared_body_bytes(const Connection& connection, std::string_view bytes) {
  char header[proto::kHeaderBytes];
  std::size_t size =
      connection.partial_frame != nullptr ? connection.partial_frame->bytes().copy(header, sizeof header) : 0;
  size += bytes.copy(header + size, sizeof header - size);
  return size == sizeof header ? std::optional<std::size_t>(proto::read_header(header).body_bytes) : std::nullopt;
}

std::span<char> FrameAssembler::space(const Connection& connection) {
  constexpr std::size_t kOwnReadFromBytes = 128 * 1024;
  Block* const partial = connection.partial_frame;
  if (partial == nullptr || partial->size < proto::kHeaderBytes || connection.is_held()) return {};
  const std::size_t missing_bytes =
      proto::kHeaderBytes + proto::read_header(partial->data()).body_bytes - partial->size;
  const std::size_t size = std::min(missing_bytes, partial->spare());
  return {partial->end(), size >= kOwnReadFromBytes ? size : 0};
}

Block* FrameAssembler::add(Connection& connection, std::string_view& bytes, std::optional<std::size_t> body_bytes) {
  Block*& partial = connection.partial_frame;
  const std::size_t have_bytes = partial != nullptr ? partial->size : 0;
  const std::size_t frame_bytes = proto::kHeaderBytes + body_bytes.value_or(0);
  const std::string_view piece = bytes.substr(0, frame_bytes - have_bytes);
  if (partial == nullptr || partial->spare() < piece.size()) {
    if (frame_bytes > kLargeFrameBytes && !take_permit(connection)) return nullptr;
    grow(connection, have_bytes + piece.size(), frame_bytes);
  }
  bytes.remove_prefix(piece.size());
  if (piece.data() == partial->end()) {
    partial->size += piece.size();  // it was read into space()
  } else {
    partial->append(piece);
  }
  if (body_bytes >= RunningChecksums::kFromBytes && connection.state != Connection::State::kUnwelcomed) {
    if (have_bytes < proto::kHeaderBytes) checksums_.begin(connection.handle, connection.dialect);
    checksums_.advance(connection.handle, partial->bytes().substr(proto::kHeaderBytes));
  }
  if (!body_bytes || partial->size < frame_bytes) return nullptr;
  connection.largest_frame_bytes = std::max(connection.largest_frame_bytes, partial->size);
  if (permit_ == connection.handle) permit_.reset();
  return std::exchange(partial, nullptr);
}

std::uint32_t FrameAssembler::finish_checksum(const Connection& connection, std::string_view body) {
  const auto running =
      body.size() >= RunningChecksums::kFromBytes ? checksums_.finish(connection.handle) : std::nullopt;
  return running ? *running : proto::checksum(connection.dialect, body);
}

// A connection that has sent frames of about this size gets all the room at once, so that nothing is copied again.
void FrameAssembler::grow(Connection& connection, std::size_t arrived_bytes, std::size_t frame_bytes) {
  std::size_t allowed_bytes = std::max(std::min(8 * arrived_bytes, proto::kMiB), 2 * arrived_bytes);
  if (!context_.memory.input_is_short())
    allowed_bytes = std::max(allowed_bytes, std::size_t{2} * connection.largest_frame_bytes);
  Block* const grown = context_.pool.allocate(std::min(frame_bytes, allowed_bytes));
  if (Block* const outgrown = std::exchange(connection.partial_frame, grown)) {
    grown->append(outgrown->bytes());
    context_.pool.release(outgrown);
  }
}

bool FrameAssembler::take_permit(Connection& connection) {
  if (context_.phase >= Phase::kUnrouted) return true;
  if (!context_.memory.is_tight()) {
    if (!context_.memory.input_is_short() || permit_ == connection.handle) return true;
    if (!has_waiters() && !permit_is_in_use()) {
      permit_ = connection.handle;
      return true;
    }
  }
  (connection.largest_frame_bytes > kLargeFrameBytes ? proven_ : unproven_).push_back(connections_.hold(connection));
  return false;
}

bool FrameAssembler::permit_is_in_use() {
  const Connection* const holder = permit_ ? connections_.find(*permit_) : nullptr;
  return holder != nullptr && context_.now - holder->last_heard < kPermitPatience;
}

void FrameAssembler::pass_the_permit() {
  if (is_starved()) return;
  while (has_waiters() && !(permit_is_in_use() && context_.memory.input_is_short())) {
    const bool favours_proven = ++permits_passed_ % 4 != 0;
    std::deque<ConnectionHandle>& waiting =
        unproven_.empty() || (favours_proven && !proven_.empty()) ? proven_ : unproven_;
    permit_ = waiting.front();
    waiting.pop_front();
    connections_.release(*permit_);
  }
}

}  // namespace mx::dataplane
