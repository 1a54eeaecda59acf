// Opening a connection (RFC 9293 3.5) and settling its options. The stack's thread.
#include <algorithm>

#include "dataplane/tcp/connection.h"
#include "dataplane/tcp/secrets.h"

namespace mx::tcp {
namespace {

// A handshake is given up at this timeout, after 63 s.
constexpr int kMaxHandshakeTimeouts = 6;
// RFC 9293 3.7.1.
constexpr std::uint16_t kDefaultMss = 536;
// A peer that asks for less would have us spend a packet, and a record of it, on every few bytes.
constexpr int kMinMss = 88;

}  // namespace

void Connection::open_actively() {
  held_ = true;
  timestamps_ = true;
  offer_.sack_permitted = true;
  offer_.window_shift = 0;
  send_initial_ = initial_sequence(host_.config, flow_, host_.now);
  syn_due_ = true;
  expires_at_ = host_.now + RoundTrip::kInitialTimeout;
  set_state(State::kSynSent);
  touch();
}

// Data on a SYN is not acknowledged, so the peer sends it again.
void Connection::open_passively(const Segment& syn, std::optional<std::uint32_t> earlier_end) {
  take_offer(syn, syn.sequence, syn.syn);
  send_initial_ = initial_sequence(host_.config, flow_, host_.now);
  // RFC 1122 4.2.2.13: above all that the flow's last connection used, which may have outrun the clock.
  if (earlier_end && static_cast<std::int32_t>(send_initial_ - *earlier_end) <= 0) {
    send_initial_ = *earlier_end + 1 + send_initial_ % 0x10000;
  }
  syn_due_ = true;
  expires_at_ = host_.now + RoundTrip::kInitialTimeout;
  set_state(State::kSynReceived);
  touch();
}

void Connection::open_from_cookie(const Segment& ack, const SynOptions& offer) {
  take_offer(ack, ack.sequence - 1, offer);
  send_initial_ = ack.acknowledgment - 1;
  receiver_.advertise(0);
  set_state(State::kSynReceived);
  on_segment(ack);
}

void Connection::take_offer(const Segment& segment, std::uint32_t initial_sequence, const SynOptions& offer) {
  offer_ = offer;
  receive_initial_ = initial_sequence;
  if (offer.window_shift) {  // RFC 7323 2.2: both scale, or neither.
    send_shift_ = *offer.window_shift;
    receive_shift_ = host_.window_shift;
  }
  timestamps_ = segment.timestamps.has_value();
  recent_timestamp_ = segment.timestamps.value_or(Timestamps{}).value;
  recent_timestamp_at_ = host_.now;
  if (!route_.mac) {
    route_.mac = segment.remote_mac;  // The way back, until ARP says otherwise.
  }
}

// RFC 9293 3.10.7.3.
void Connection::on_segment_in_syn_sent(const Segment& segment) {
  if (segment.has(kAck) && segment.acknowledgment != send_initial_ + 1) {
    host_.send_reset_for(segment);
    return;
  }
  if (segment.has(kRst)) {
    if (segment.has(kAck)) {
      fail(Failure::kRefused);
    }
    return;
  }
  if (!segment.has(kSyn)) {
    return;
  }
  take_offer(segment, segment.sequence, segment.syn);
  if (segment.has(kAck)) {
    ack_due_ = true;
    establish(segment);
  } else {  // Both sides opened at once.
    syn_due_ = true;
    set_state(State::kSynReceived);
  }
}

void Connection::establish(const Segment& segment) {
  Sender::Opening opening;
  opening.mss = mss_for(host_.config.mtu);
  opening.window = std::int64_t{segment.window} << (segment.has(kSyn) ? 0 : send_shift_);
  opening.sack = offer_.sack_permitted;
  opening.handshake_was_lost = handshake_timeouts_ > 0;
  if (syns_sent_ == 1) {
    opening.round_trip = host_.now - syn_sent_at_;
  }
  sender_.open(opening, host_.now);
  syn_due_ = false;
  expires_at_ = kNever;
  heard_at_ = host_.now;
  set_state(sender_.finished() ? State::kFinWait1 : State::kEstablished);
  host_.counters.add(Counter::kConnectionsOpened);
  held_ = true;
  host_.application.on_open(*this);
}

// The payload of a full segment: the MSS counts options as payload (RFC 9293 3.7.1).
std::int64_t Connection::mss_for(int mtu) const {
  const int limit = std::min<int>(offer_.mss.value_or(kDefaultMss), mtu - kIpAndTcpHeaderBytes);
  return std::max(limit, kMinMss) - (timestamps_ ? kTimestampsBytes : 0);
}

bool Connection::send_syn() {
  Segment syn;
  syn.flags = state_ == State::kSynSent ? kSyn : kSyn | kAck;
  syn.sequence = send_initial_;
  syn.syn = host_.answer_to(offer_);
  if (!transmit(syn)) {
    return false;
  }
  syn_due_ = false;
  ++syns_sent_;
  syn_sent_at_ = host_.now;
  return true;
}

void Connection::on_handshake_timeout() {
  if (++handshake_timeouts_ == kMaxHandshakeTimeouts) {
    fail(route_.mac ? Failure::kTimedOut : Failure::kUnreachable);
    return;
  }
  syn_due_ = true;
  expires_at_ = host_.now + RoundTrip::kInitialTimeout * (1 << handshake_timeouts_);
}

// RFC 6191 2: a SYN that cannot be an old duplicate may end TIME-WAIT.
bool Connection::may_be_replaced_by(const Segment& segment) const {
  if (state_ != State::kTimeWait || !segment.has(kSyn) || segment.has(kAck | kRst)) {
    return false;
  }
  if (peer_forgot_) {
    return true;
  }
  if (timestamps_ && segment.timestamps && segment.timestamps->value != recent_timestamp_) {
    return static_cast<std::int32_t>(segment.timestamps->value - recent_timestamp_) > 0;
  }
  return to_position(segment.sequence, receive_initial_, receiver_.next()) >= receiver_.next();
}

}  // namespace mx::tcp
