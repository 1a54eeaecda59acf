// Turns what a connection has to say into segments. The stack's thread.
#include <algorithm>

#include "dataplane/tcp/connection.h"

namespace mx::tcp {

// Returns false when the link is full and something is left to send.
bool Connection::output() {
  if (state_ == State::kClosed) {
    if (reset_due_ && !send_bare(acceptable_position(), kRst | kAck)) {
      return false;
    }
    host_.counters.add(Counter::kResetsSent, reset_due_ ? 1 : 0);
    reset_due_ = false;
    return true;
  }
  if (!synchronized()) {
    host_.neighbors.refresh(route_, flow_.remote.address, host_.now);
    if (!route_.mac) {
      return true;  // The stack touches us when ARP learns something.
    }
    return (!syn_due_ || send_syn()) && (!ack_due_ || send_ack());
  }
  // SACK blocks travel in bare ACKs, so that a full segment has one size and can be sent again as it is.
  if (ack_due_ && receiver_.has_sacks() && !send_ack()) {
    return false;
  }
  if (state_ != State::kTimeWait && !send_data()) {
    return false;
  }
  return !(ack_due_ || receiver_.window_update_due(receive_shift_)) || send_ack();
}

bool Connection::send_data() {
  while (const std::optional<Transmission> transmission = sender_.plan(host_.now)) {
    Segment segment;
    segment.sequence = to_sequence(transmission->data.start, send_initial_);
    segment.flags = kAck;
    if (transmission->fin) {
      segment.flags |= kFin;
    }
    if (transmission->data.end == sender_.written() && transmission->data.size() > 0) {
      segment.flags |= kPsh;
    }
    const std::int64_t bytes = transmission->data.size();
    const int segments = bytes > sender_.mss() ? static_cast<int>((bytes - 1) / sender_.mss() + 1) : 1;
    if (!transmit(segment, sender_.gather(transmission->data, host_.pieces), segments)) {
      return false;
    }
    sender_.on_sent(*transmission, host_.now);
  }
  return true;
}

bool Connection::send_ack() {
  std::array<Range, kMaxSackBlocks> blocks;
  const std::size_t count = receiver_.take_sacks(std::span(blocks).first(kMaxSackBlocks - (timestamps_ ? 1 : 0)));
  Segment segment;
  segment.flags = kAck;
  segment.sequence = to_sequence(acceptable_position(), send_initial_);
  for (std::size_t index = 0; index < count && offer_.sack_permitted; ++index) {
    segment.sacks[segment.sack_count++] = {to_sequence(blocks[index].start, receive_initial_),
                                           to_sequence(blocks[index].end, receive_initial_)};
  }
  ack_due_ = true;
  return transmit(segment);
}

bool Connection::send_bare(Position position, std::uint8_t flags) {
  Segment segment;
  segment.flags = flags;
  segment.sequence = to_sequence(position, send_initial_);
  return transmit(segment);
}

// SND.NXT, unless the peer took its window back by more than scaling rounds off, and would refuse that.
Position Connection::acceptable_position() const {
  const bool taken_back = sender_.next() - sender_.edge() >= std::int64_t{1} << send_shift_;
  return taken_back ? std::max(sender_.edge(), sender_.acknowledged()) : sender_.next();
}

// Adds what every segment carries: the addresses, the acknowledgment, the window and the timestamps.
bool Connection::transmit(Segment& segment, const Payload& payload, int segments) {
  host_.neighbors.refresh(route_, flow_.remote.address, host_.now);
  segment.flow = flow_;
  segment.remote_mac = route_.mac.value_or(kBroadcastMac);
  if (segment.has(kAck)) {
    segment.acknowledgment = to_sequence(receiver_.next(), receive_initial_);
  }
  segment.window = receiver_.advertise(segment.has(kSyn) ? 0 : receive_shift_);  // RFC 7323 2.2
  if (timestamps_) {
    segment.timestamps = Timestamps{host_.milliseconds() + timestamp_offset_, recent_timestamp_};
  }
  if (!host_.writer.send_segment(segment, payload, static_cast<std::size_t>(sender_.mss()))) {
    return false;
  }
  host_.counters.add(Counter::kSegmentsSent, segments);
  last_ack_sent_ = receiver_.next();
  unacknowledged_segments_ = 0;
  ack_due_ = false;
  ack_at_ = kNever;
  return true;
}

}  // namespace mx::tcp
