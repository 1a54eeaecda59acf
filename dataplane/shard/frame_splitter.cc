#include "dataplane/shard/frame_splitter.h"

#include "proto/envelope_shape.h"

namespace mx::dataplane {

// What a frame must be to follow a leader.
struct FrameSplitter::Followers {
  // Each returns the frame's end, or null.
  [[gnu::always_inline]] const char* match(const char* frame, proto::EnvelopeShape::Varying& varying) const {
    const std::ptrdiff_t left_bytes = end - frame - static_cast<std::ptrdiff_t>(proto::kHeaderBytes);
    if (left_bytes < 0) return nullptr;
    const std::string_view body(frame + proto::kHeaderBytes, proto::read_header(frame).body_bytes);
    return std::ssize(body) <= left_bytes && body.size() <= max_body_bytes && shape.match(body, varying) ? body.end()
                                                                                                         : nullptr;
  }
  [[gnu::always_inline]] const char* check(const char* frame, proto::EnvelopeShape::Varying& varying) const {
    const char* const frame_end = match(frame, varying);
    return frame_end != nullptr && has_its_checksum(frame, frame_end) ? frame_end : nullptr;
  }
  [[gnu::always_inline]] bool has_its_checksum(const char* frame, const char* frame_end) const {
    return proto::checksum(dialect, {frame + proto::kHeaderBytes, frame_end}) == proto::read_header(frame).checksum;
  }

  proto::EnvelopeShape shape;
  proto::Dialect dialect;
  std::size_t max_body_bytes;
  const char* end;  // of the input
};

std::optional<CloseReason> FrameSplitter::read(Connection& connection, std::string_view& bytes, Block* block) {
  forwarder_.set_sender(connection);
  if (throttle_.limits(connection)) [[unlikely]] {
    read_at_its_rate(connection, bytes, block);
  }
  while (!bytes.empty() && !fault_ && may_read(connection)) {
    if (connection.partial_frame == nullptr) read_whole_frames(connection, bytes, block);
    if (!bytes.empty() && !fault_ && may_read(connection)) assemble(connection, bytes);
  }
  return std::exchange(fault_, std::nullopt);
}

// Ends only when the bytes do, or at a hold or a fault.
[[gnu::noinline]] void FrameSplitter::read_at_its_rate(Connection& connection, std::string_view& bytes, Block* block) {
  while (!bytes.empty() && !fault_ && may_read(connection)) {
    std::string_view piece = bytes.substr(0, throttle_.allow(connection, bytes));
    const std::uint64_t frames_before = connection.received_messages;
    if (connection.partial_frame == nullptr) read_whole_frames(connection, piece, block);
    if (!piece.empty() && !fault_ && may_read(connection)) assemble(connection, piece);
    throttle_.charge(connection, connection.received_messages - frames_before, piece.data() - bytes.data());
    bytes = {piece.data(), bytes.end()};
  }
}

// The hot loop: frames are checked and routed where they lie.
void FrameSplitter::read_whole_frames(Connection& connection, std::string_view& bytes, Block* block) {
  const char* at = bytes.data();
  const char* const end = at + bytes.size();
  while (static_cast<std::size_t>(end - at) >= proto::kHeaderBytes) {
    const std::size_t body_bytes = proto::read_header(at).body_bytes;
    const std::size_t size = proto::kHeaderBytes + body_bytes;
    if (size > static_cast<std::size_t>(end - at) || !check_length(connection, body_bytes)) break;
    Run frame{.bytes = {at, size}, .block = block, .dialect = connection.dialect};
    at = take_frame(connection, frame, proto::checksum(frame.dialect, frame.body()), end);
    if (fault_ || !may_read(connection)) [[unlikely]] {
      break;
    }
  }
  forwarder_.finish_run();
  bytes = {at, end};
}

void FrameSplitter::assemble(Connection& connection, std::string_view& bytes) {
  const std::optional<std::size_t> body_bytes = FrameAssembler::declared_body_bytes(connection, bytes);
  if (body_bytes && !check_length(connection, *body_bytes)) return;
  Block* const block = assembler_.add(connection, bytes, body_bytes);
  if (block == nullptr) return;
  Run frame{.bytes = block->bytes(), .block = block, .dialect = connection.dialect};
  const std::uint32_t checksum = assembler_.finish_checksum(connection, frame.body());
  if (take_frame(connection, frame, checksum, frame.bytes.end()) == frame.bytes.begin()) [[unlikely]] {
    // It is unfinished again by its last byte, which waits like any held input.
    --block->size;
    connection.partial_frame = block;
    bytes = {bytes.data() - 1, bytes.size() + 1};
    return;
  }
  forwarder_.finish_run();
  context_.pool.release(block);
}

bool FrameSplitter::check_length(const Connection& connection, std::size_t body_bytes) {
  const bool is_welcome = connection.state == Connection::State::kUnwelcomed;
  const std::size_t max_bytes = is_welcome ? proto::kMaxControlBytes : context_.settings.max_message_bytes;
  if (body_bytes > 0 && body_bytes <= max_bytes) [[likely]] {
    return true;
  }
  fault_ = body_bytes == 0 ? CloseReason::kEmptyFrame : CloseReason::kFrameTooLong;
  return false;
}

const char* FrameSplitter::take_frame(Connection& connection, Run& frame, std::uint32_t checksum, const char* end) {
  const std::string_view body = frame.body();
  proto::Envelope message;
  if (connection.state == Connection::State::kUnwelcomed) [[unlikely]] {
    take_first_frame(connection, frame);
  } else if (checksum != proto::read_header(frame.bytes.data()).checksum) [[unlikely]] {
    fault_ = CloseReason::kBadChecksum;
  } else if (!parser_.read(body, message)) [[unlikely]] {
    fault_ = CloseReason::kBadMessage;
  } else if (message.type == proto::message_type::kWelcome) [[unlikely]] {
    fault_ = CloseReason::kSecondWelcome;
  } else {
    frame.is_batch = message.has_batch;
    const Incoming incoming{frame, message, context_.rules->find_type(message.type)};
    const bool returns = returns_.concerns(connection);
    const bool may_be_kept = returns && message.type > proto::message_type::kLastReserved;
    const bool follows_kept =
        may_be_kept || (returns && message.type == proto::message_type::kMarker && message.to == 0);
    if ((follows_kept && returns_.holds(connection)) || !gate_.passes(connection, message, incoming.type))
      return frame.bytes.begin();
    if (screening_.admits(connection, incoming)) {
      const Decision& decision = router_.route(message, incoming.type);
      if (message.has_confirm) [[unlikely]] {
        screening_.name_recipients(connection, incoming, decision);
      }
      if (may_be_kept) [[unlikely]] {
        forwarder_.forward(frame, message, returns_.keep(connection, frame, message, incoming.type, decision));
        return body.end();
      }
      const bool repeatable = forwarder_.forward(frame, message, decision);
      // Where types alternate, looking for followers would only cost time.
      const bool may_lead = std::exchange(last_routed_type_, message.type) == message.type;
      if (may_lead && body.end() != end && forwarder_.has_open_run() && connection.holds == 0) {
        return take_followers(connection, incoming, repeatable, end);
      }
    }
  }
  return body.end();
}

// A stream's frames mostly differ from the one before in id, payload and key alone. What was checked for the leader
// holds for them, and often so does its route. Anything else, faults too, is left for take_frame().
const char* FrameSplitter::take_followers(Connection& connection, const Incoming& leader, bool repeatable,
                                          const char* const end) {
  const char* const start = leader.frame.bytes.end();
  Followers followers{{}, connection.dialect, context_.settings.max_message_bytes, end};
  if (!followers.shape.learn(leader.frame.body(), leader.message)) return start;
  proto::Envelope message = leader.message;
  const char* at = start;
  std::uint32_t taken = 0;
  for (;;) {
    proto::EnvelopeShape::Varying varying;
    const char* frame_end = followers.check(at, varying);
    if (frame_end == nullptr) break;
    if (repeatable && (proto::same_text(varying.key, message.key) || router_.routes_alike(varying.key))) {
      const std::uint32_t frames = 1 + skip_routed_alike(followers, message, frame_end);
      at = frame_end;
      forwarder_.extend_run(at, frames);
      taken += frames;
      repeatable = false;  // the next frame is known not to be alike
      continue;
    }
    proto::read_varint(varying.id, frame_end, message.id);
    message.message = varying.message;
    message.key = varying.key;
    if (!gate_.passes(connection, message, leader.type)) break;
    ++taken;
    const Run frame{
        .bytes = {std::exchange(at, frame_end), frame_end}, .block = leader.frame.block, .dialect = connection.dialect};
    repeatable = forwarder_.forward(frame, message, router_.route(message, leader.type));
    if (connection.holds > 0) break;
  }
  screening_.count(connection, leader.type.index, taken, at - start);
  return at;
}

// The tightest loop, apart so that all it needs stays in registers. Returns how many frames it moved `at` over.
[[gnu::noinline]] std::uint32_t FrameSplitter::skip_routed_alike(const Followers& followers,
                                                                 const proto::Envelope& routed, const char*& at) {
  const auto skip_while = [&](auto is_alike) {
    std::uint32_t frames = 0;
    const char* next = at;
    for (proto::EnvelopeShape::Varying varying;; ++frames) {
      const char* const frame_end = followers.match(next, varying);
      if (frame_end == nullptr || !is_alike(varying.key) || !followers.has_its_checksum(next, frame_end)) break;
      next = frame_end;
    }
    at = next;
    return frames;
  };
  if (!routed.has_key) return skip_while([](std::string_view) { return true; });
  return skip_while(
      [&](std::string_view key) { return proto::same_text(key, routed.key) || router_.routes_alike(key); });
}

void FrameSplitter::take_first_frame(Connection& connection, const Run& frame) {
  const std::string_view body = frame.body();
  const std::uint32_t checksum = proto::read_header(frame.bytes.data()).checksum;
  const bool is_current = checksum == proto::checksum(proto::Dialect::kCurrent, body);
  proto::Envelope message;
  if (!is_current && checksum != proto::checksum(proto::Dialect::kLegacy, body)) {
    fault_ = CloseReason::kBadChecksum;
  } else if (!parser_.read(body, message)) {
    fault_ = CloseReason::kBadMessage;
  } else if (message.type != proto::message_type::kWelcome) {
    fault_ = CloseReason::kNoWelcome;
  }
  if (fault_) return;

  connection.dialect = is_current ? proto::Dialect::kCurrent : proto::Dialect::kLegacy;
  screening_.take_welcome(connection, message);
}

}  // namespace mx::dataplane
