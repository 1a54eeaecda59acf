// The scripted peer's side of the conversation.
#include "test/dataplane/tcp/script.h"

#include <fmt/core.h>

#include "dataplane/tcp/frame_cutter.h"

namespace mx::tcp::testing {
namespace {

void append(std::string& list, const std::string& item) { list += (list.empty() || item.empty() ? "" : " | ") + item; }

}  // namespace

std::string stream_bytes(Position start, std::int64_t size) {
  std::string bytes(size, '\0');
  char* next = bytes.data();
  for (Position at = start; at < start + size; ++at) {
    *next++ = static_cast<char>((at * 2654435761) >> 13);
  }
  return bytes;
}

bool CapturingLink::send(const OutgoingFrame& frame) {
  if (full) return false;
  FrameCutter cutter(frame);
  EXPECT_LE(cutter.frames(), OutgoingFrame::kMaxSegments);
  for (std::size_t count = cutter.frames(); count > 0; --count) frames.push_back(cutter.take_frame());
  return true;
}

std::size_t TestLoan::lend(Connection& connection, std::string bytes) {
  const std::string& kept = parts_.emplace_back(std::move(bytes));
  size_bytes = std::max(size_bytes, kept.size());
  hold();
  const std::size_t taken = connection.send(kept, this);
  release();
  return taken;
}

void TestLoan::give_back() {
  for (std::string& part : parts_) part.assign(part.size(), '!');
  parts_.clear();
}

Script::Script() {
  config.mac = kOurMac;
  config.address = kOurAddress;
  peer.mac = kPeerMac;
  peer.address = kPeerAddress;
}

Stack& Script::stack() {
  if (!stack_) {
    stack_.emplace(config, link, *this, counters).listen(kOurPort);
  }
  return *stack_;
}

void Script::accept(const SynOptions& offer, std::optional<Timestamps> timestamps) {
  ASSERT_EQ(in({.flags = kSyn, .at = 0, .syn = offer, .timestamps = timestamps}), "S. 0 ack 1");
  now += 10ms;
  in({.timestamps = timestamps});
  ASSERT_EQ(events(), "open");
}

std::string Script::frame_of(const In& in) {
  Segment segment;
  segment.flow = {{kOurAddress, kOurPort}, peer_port};
  segment.remote_mac = kOurMac;
  segment.flags = in.flags;
  segment.sequence = to_sequence(in.at, peer_initial);
  segment.acknowledgment = to_sequence(in.ack, our_initial);
  segment.window = in.window.value_or(peer_window);
  segment.syn = in.syn;
  segment.timestamps = in.timestamps;
  for (const Range block : in.sacks) {
    segment.sacks[segment.sack_count++] = {to_sequence(block.start, our_initial), to_sequence(block.end, our_initial)};
  }
  const std::string payload = stream_bytes(in.at, in.bytes);
  const std::string_view piece = payload;
  CapturingLink wire;
  PacketWriter(peer, wire).send_segment(segment, {{&piece, 1}});
  return wire.frames.at(0);
}

std::string Script::in_frame(const std::string& frame) {
  stack().receive(frame, now);
  return turn();
}

std::string Script::in_burst(const std::vector<std::string>& frames) {
  std::vector<IncomingFrame> burst;
  for (const std::string& frame : frames) burst.push_back({frame});
  stack().receive(burst, now);
  return turn();
}

std::string Script::turn() {
  stack().advance(now);
  stack().flush(now);
  std::string shown;
  for (const std::string& frame : std::exchange(link.frames, {})) {
    const Packet packet = parse_packet(frame, peer, false);
    if (const auto* segment = std::get_if<Segment>(&packet)) {
      append(shown, show(*segment));
    } else {
      other_frames.push_back(frame);
    }
  }
  return shown;
}

std::string Script::wait(Duration duration) {
  const Time end = now + duration;
  std::string shown = turn();
  while (stack().next_deadline() <= end) {
    now = std::max(now, stack().next_deadline());
    append(shown, turn());
  }
  now = end;
  return shown;
}

std::string Script::write(std::int64_t bytes, TestLoan* loan) {
  const std::string own = stream_bytes(written_, bytes);
  written_ += static_cast<std::int64_t>(loan != nullptr ? loan->lend(*connection, own) : connection->send(own));
  return turn();
}

std::string Script::show(const Segment& segment) {
  if (segment.has(kSyn)) our_initial = segment.sequence;
  last = segment;
  last.payload = {};
  const Position at = to_position(segment.sequence, our_initial, 0);
  EXPECT_EQ(segment.payload, stream_bytes(at, std::ssize(segment.payload)));
  std::string text =
      fmt::format("{}{}{}{}{} {}", segment.has(kSyn) ? "S" : "", segment.has(kFin) ? "F" : "",
                  segment.has(kRst) ? "R" : "", segment.has(kPsh) ? "P" : "", segment.has(kAck) ? "." : "", at);
  if (!segment.payload.empty()) text += fmt::format(":{}", at + std::ssize(segment.payload));
  if (segment.has(kAck)) text += fmt::format(" ack {}", to_position(segment.acknowledgment, peer_initial, 0));
  for (const SackBlock& block : std::span(segment.sacks).first(segment.sack_count)) {
    text += fmt::format(" [{}:{}]", to_position(block.start, peer_initial, 0), to_position(block.end, peer_initial, 0));
  }
  return text;
}

void Script::on_open(Connection& opened) {
  connection = &opened;
  note("open");
}

void Script::on_data(Connection& /*from*/, std::string_view bytes) {
  received += bytes;
  ++deliveries;
  if (after_data) after_data();
}

void Script::on_failure(Connection& /*unused*/, Failure failure) {
  constexpr std::array kNames{"none", "refused", "reset", "timed-out", "unreachable"};
  note(kNames.at(static_cast<std::size_t>(failure)));
}

}  // namespace mx::tcp::testing
