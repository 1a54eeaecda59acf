// What a connection does when time passes. The stack's thread.
#include <algorithm>

#include "dataplane/tcp/connection.h"

namespace mx::tcp {

Time Connection::deadline() const {
  return std::min({ack_at_, deliver_at_, expires_at_, restore_mtu_at_, sender_.deadline(), keepalive_at()});
}

// RFC 9293 3.8.4. While data waits, the sender's own timers watch the peer.
Time Connection::keepalive_at() const {
  const bool open = synchronized() && state_ != State::kTimeWait && state_ != State::kClosed;
  if (!open || !held_ || sender_.deadline() != kNever) {
    return kNever;
  }
  return heard_at_ + host_.config.keepalive_idle + keepalives_ * host_.config.keepalive_interval;
}

void Connection::on_timer() {
  const Time now = host_.now;
  touch();
  if (deliver_at_ <= now) {
    deliver();
  }
  if (ack_at_ <= now) {
    ack_at_ = kNever;
    ack_due_ = true;
  }
  if (restore_mtu_at_ <= now) {
    restore_mtu_at_ = kNever;
    sender_.set_mss(mss_for(host_.config.mtu));
  }
  if (sender_.deadline() <= now) {
    on_sender_timer();
  }
  if (keepalive_at() <= now) {
    if (keepalives_++ == host_.config.keepalive_probes) {
      reset_due_ = true;
      fail(Failure::kTimedOut);
    } else {
      host_.counters.add(Counter::kKeepaliveProbes);
      send_bare(sender_.acknowledged() - 1, kAck);
    }
  }
  if (expires_at_ <= now) {
    if (synchronized()) {
      reset();
    } else {
      on_handshake_timeout();
    }
  }
}

void Connection::on_sender_timer() {
  switch (sender_.on_timer(host_.now)) {
    case Sender::Alarm::kNone:
      break;
    case Sender::Alarm::kTimedOut:
      host_.neighbors.doubt(flow_.remote.address, host_.now);
      break;
    case Sender::Alarm::kProbeWindow:
      // An old sequence number draws an ACK just as a byte of new data would, and leaves nothing to take back.
      host_.counters.add(Counter::kWindowProbes);
      send_bare(sender_.acknowledged() - 1, kAck);
      break;
    case Sender::Alarm::kGiveUp:
      reset_due_ = true;
      fail(Failure::kTimedOut);
      break;
  }
}

}  // namespace mx::tcp
