// A segment arrives (RFC 9293 3.10.7.4, with the checks of RFC 5961 and RFC 7323). The stack's thread.
#include <algorithm>

#include "dataplane/tcp/connection.h"

namespace mx::tcp {
namespace {

// RFC 7323 5.5.
constexpr Duration kTimestampLifetime = std::chrono::days(24);
// RFC 5961 7. The limit is each connection's own: a shared one would tell an attacker about the others.
constexpr int kChallengesPerSecond = 20;
// A burst gets one ACK at the flush, and one on the way for each so many segments.
constexpr int kSegmentsPerAck = 32;
// For this many segments after a gap, every second one gets an ACK, so that losing one does not stall a small window.
// A window that has carried them all is small no longer.
constexpr int kWarySegments = 512;
// The same, for a peer that sends little.
constexpr Duration kDisorderMemory = std::chrono::seconds(1);
// What ICMP may lower the path MTU to, against forged reports (RFC 5927 7.2), and for how long (RFC 1191 6.3).
constexpr int kMinPathMtu = 576;
constexpr Duration kPathMtuLifetime = std::chrono::minutes(10);

}  // namespace

void Connection::on_segment(const Segment& segment) {
  touch();
  if (state_ == State::kSynSent) {
    on_segment_in_syn_sent(segment);
    return;
  }
  const Position start = to_position(segment.sequence, receive_initial_, receiver_.next());
  if (state_ == State::kSynReceived && segment.has(kSyn) && !segment.has(kRst) && start == 0) {
    if (!segment.has(kAck)) {
      syn_due_ = true;  // Our answer was lost.
    } else if (segment.acknowledgment == send_initial_ + 1) {
      ack_due_ = true;  // Both sides opened at once.
      establish(segment);
    }
    return;
  }
  if (segment.has(kRst)) {
    // RFC 5961 3.2: only the exact number resets. RFC 1337: it does not cut TIME-WAIT short, but lets a peer in
    // that has just tried, as one behind NAT does when it is given the same port.
    if (start == receiver_.next() && state_ == State::kTimeWait) {
      peer_forgot_ = doubted_syn_;
    } else if (start == receiver_.next()) {
      fail(synchronized() ? Failure::kReset : Failure::kRefused);
    } else if (start > receiver_.next() && start <= receiver_.edge()) {
      challenge();
    }
    return;
  }
  if (segment.has(kSyn)) {  // RFC 5961 4.2
    doubted_syn_ = state_ == State::kTimeWait;
    challenge();
    return;
  }
  if (!segment.has(kAck) || !check_sequence(segment, start) || !check_acknowledgment(segment, start)) {
    return;
  }
  if (segment.length() > 0 && state_ != State::kClosed && !receiver_.ended()) {
    take_data(segment, start);
  }
}

// The first check. It is lenient at the right edge, so that ACKs get through a closed window.
bool Connection::check_sequence(const Segment& segment, Position start) {
  // RFC 7323 5.3: an old timestamp betrays a segment from before the sequence numbers wrapped.
  const bool stale = timestamps_ && segment.timestamps &&
                     static_cast<std::int32_t>(segment.timestamps->value - recent_timestamp_) < 0 &&
                     host_.now - recent_timestamp_at_ < kTimestampLifetime;
  const Position end = start + segment.length();
  const bool old = segment.length() == 0 ? start < receiver_.next() : end <= receiver_.next();
  if (!stale && !old && start <= std::max(receiver_.edge(), receiver_.next())) {
    return true;
  }
  host_.counters.add(Counter::kDroppedOutOfWindow);
  if (!old || segment.length() == 0 ||
      start < receiver_.next() - 2 * std::max(host_.config.receive_buffer_bytes, host_.largest_buffer_bytes)) {
    challenge();  // This also answers probes of the window, and keepalives.
    return false;
  }
  // A retransmission: our ACK was lost or late.
  if (!segment.payload.empty()) {
    receiver_.note_duplicate({start, start + std::ssize(segment.payload)});
  }
  if (state_ == State::kTimeWait) {
    expires_at_ = host_.now + host_.config.time_wait;
  }
  note_disorder();
  ack_due_ = true;
  return false;
}

// The fifth check. Returns whether the segment's data counts.
bool Connection::check_acknowledgment(const Segment& segment, Position start) {
  const Position position = to_position(segment.acknowledgment, send_initial_, sender_.acknowledged());
  if (state_ == State::kSynReceived && position != 1) {
    host_.send_reset_for(segment);
    return false;
  }
  // RFC 5961 5.2: a blind attacker must guess the acknowledgment too.
  if (position > sender_.next() ||
      position < std::max<Position>(sender_.acknowledged() - sender_.largest_window(), 1)) {
    host_.counters.add(Counter::kDroppedOutOfWindow);
    challenge();
    return false;
  }
  heard_at_ = host_.now;
  keepalives_ = 0;
  if (timestamps_ && segment.timestamps && start <= last_ack_sent_) {  // RFC 7323 4.3
    recent_timestamp_ = segment.timestamps->value;
    recent_timestamp_at_ = host_.now;
  }
  if (state_ == State::kSynReceived) {
    establish(segment);
  } else if (state_ != State::kTimeWait) {
    take_acknowledgment(segment, start, position);
  }
  return true;
}

void Connection::take_acknowledgment(const Segment& segment, Position start, Position position) {
  std::array<Range, kMaxSackBlocks> blocks;
  for (std::size_t index = 0; index < segment.sack_count; ++index) {
    blocks[index] = {to_position(segment.sacks[index].start, send_initial_, position),
                     to_position(segment.sacks[index].end, send_initial_, position)};
  }
  Acknowledgment ack;
  ack.position = position;
  ack.window = std::int64_t{segment.window} << send_shift_;
  ack.carried_at = start;
  ack.bare = segment.length() == 0;
  ack.sacks = std::span(blocks).first(segment.sack_count);
  if (timestamps_ && segment.timestamps) {
    const std::chrono::milliseconds age(host_.milliseconds() + timestamp_offset_ - segment.timestamps->echo);
    ack.echo_before = std::chrono::floor<std::chrono::milliseconds>(host_.now) - age + std::chrono::milliseconds(1);
  }
  const bool advances = position > sender_.acknowledged();
  sender_.on_ack(ack, host_.now);
  if (!advances) {
    return;
  }

  sender_.resize(host_.buffer_bound(), host_.now);
  if (!held_) {
    expires_at_ = host_.now + host_.config.orphan_timeout;
  }
  if (sender_.fin_acknowledged()) {
    set_state(state_ == State::kFinWait1 ? State::kFinWait2
                                         : (state_ == State::kClosing ? State::kTimeWait : State::kClosed));
  } else if (held_ && blocked_ && sender_.buffered_bytes() <= sender_.capacity_bytes() / 4 * 3) {
    blocked_ = false;
    host_.application.on_writable(*this);
  }
}

// The seventh and eighth checks.
void Connection::take_data(const Segment& segment, Position start) {
  // Nobody will read this, so it is not acknowledged. The reset of RFC 9293 3.6.1 waits until our own bytes are safe.
  if (!held_ && !segment.payload.empty()) {
    if (state_ == State::kFinWait2) {
      reset();
    }
    return;
  }
  const Receiver::Result result = receiver_.accept(start, segment.payload, segment.has(kFin), !paused_);
  if (receiver_.ended()) {
    ack_due_ = true;
    set_state(state_ == State::kEstablished ? State::kCloseWait
                                            : (state_ == State::kFinWait1 ? State::kClosing : State::kTimeWait));
  }
  if (!result.deliver_now.empty()) {
    host_.application.on_data(*this, result.deliver_now);
  }
  // A backlog that is already scheduled keeps to its budget.
  if ((receiver_.has_unread() || receiver_.ended()) && deliver_at_ == kNever) {
    deliver();
  }
  if (state_ != State::kClosed) {
    receiver_.resize(sender_.shortest_round_trip(), host_.config.receive_buffer_bytes, host_.buffer_bound(), host_.now);
    schedule_ack(result.arrival, segment.packets);
  }
}

void Connection::note_disorder() {
  disorder_at_ = host_.now;
  wary_segments_ = kWarySegments;
}

bool Connection::seems_lossy() const { return wary_segments_ > 0 && host_.now - disorder_at_ < kDisorderMemory; }

// RFC 5681 4.2.
void Connection::schedule_ack(Receiver::Arrival arrival, int packets) {
  if (arrival == Receiver::Arrival::kOutOfOrder) {
    host_.counters.add(Counter::kSegmentsOutOfOrder);
    note_disorder();
  } else if (arrival == Receiver::Arrival::kNoBuffer) {
    host_.counters.add(Counter::kDroppedNoBuffer);
  } else if (arrival == Receiver::Arrival::kOutsideWindow) {
    host_.counters.add(Counter::kDroppedOutOfWindow);
  }
  const bool lossy = seems_lossy();
  wary_segments_ -= lossy ? 1 : 0;
  unacknowledged_segments_ += packets;
  if (arrival != Receiver::Arrival::kInOrder || unacknowledged_segments_ >= (lossy ? 2 : kSegmentsPerAck)) {
    ack_due_ = true;
    send_ack();
  } else if (lossy || unacknowledged_segments_ >= 2 || receiver_.has_sacks()) {
    ack_due_ = true;
  } else if (state_ != State::kTimeWait) {
    ack_at_ = host_.now + host_.config.delayed_ack;  // A reply will most likely carry it.
  }
}

// How many packets may be taken as one without an ACK coming later for it. None where order was lately disturbed.
std::size_t Connection::room_in_train() const {
  const bool flows = state_ == State::kEstablished && held_ && !paused_ && !receiver_.has_unread() &&
                     !receiver_.has_sacks() && !seems_lossy();
  return flows ? static_cast<std::size_t>(std::max(kSegmentsPerAck - unacknowledged_segments_, 0)) : 0;
}

void Connection::challenge() {
  if (host_.now - challenges_since_ >= std::chrono::seconds(1)) {
    challenges_since_ = host_.now;
    challenges_ = 0;
  }
  if (challenges_ < kChallengesPerSecond) {
    ++challenges_;
    host_.counters.add(Counter::kChallengeAcks);
    ack_due_ = true;
  }
}

// RFC 5927 4.1: a report counts only if it quotes a segment that is in flight.
void Connection::on_unreachable(const Unreachable& report) {
  touch();
  if (!synchronized()) {
    if (state_ == State::kSynSent && report.sequence == send_initial_ && !report.next_hop_mtu) {
      fail(Failure::kUnreachable);
    }
    return;
  }
  // An open connection takes the other reports as passing trouble (RFC 5927 5.2).
  const Position position = to_position(report.sequence, send_initial_, sender_.acknowledged());
  if (!report.next_hop_mtu || position < sender_.acknowledged() || position >= sender_.next()) {
    return;
  }
  const std::int64_t mss = mss_for(std::max<int>(*report.next_hop_mtu, kMinPathMtu));
  if (mss < sender_.mss()) {
    host_.counters.add(Counter::kPathMtuReductions);
    sender_.set_mss(mss);
    restore_mtu_at_ = host_.now + kPathMtuLifetime;
  }
}

}  // namespace mx::tcp
