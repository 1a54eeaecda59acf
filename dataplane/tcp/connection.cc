// A connection's user calls (RFC 9293 3.10.1 to 3.10.5), and what it reports back. The stack's thread.
#include "dataplane/tcp/connection.h"

#include "dataplane/tcp/secrets.h"

namespace mx::tcp {

Connection::Connection(Host& host, const Flow& flow)
    : host_(host),
      flow_(flow),
      timestamp_offset_(timestamp_offset(host.config, flow)),
      heard_at_(host.now),
      receiver_(host.pool, host.config.receive_buffer_bytes),
      sender_(host.config, host.pool, host.counters) {}

std::size_t Connection::send(std::string_view bytes, Loan* loan) {
  if (!can_send()) {
    return 0;
  }
  const std::size_t taken = sender_.write(bytes, loan);
  blocked_ = taken < bytes.size();
  touch();
  return taken;
}

void Connection::shutdown() {
  sender_.finish();
  blocked_ = false;
  if (state_ == State::kEstablished) {
    set_state(State::kFinWait1);
  } else if (state_ == State::kCloseWait) {
    set_state(State::kLastAck);
  }
  touch();
}

void Connection::resume() {
  paused_ = false;
  deliver_at_ = host_.now;
  touch();
}

void Connection::close() {
  if (!synchronized()) {
    abort();
    return;
  }
  held_ = false;
  // Not at once: this may be a call from `on_data`, whose bytes are in the receiver's buffer.
  deliver_at_ = host_.now;
  if (state_ != State::kTimeWait) {
    expires_at_ = host_.now + host_.config.orphan_timeout;
  }
  shutdown();
}

void Connection::abort() {
  held_ = false;
  reset();
}

void Connection::reset() {
  reset_due_ = reset_due_ || (state_ != State::kSynSent && state_ != State::kTimeWait && state_ != State::kClosed);
  set_state(State::kClosed);
  touch();
}

void Connection::touch() {
  if (!touched_) {
    touched_ = true;
    host_.touched.push_back(this);
  }
}

void Connection::set_state(State state) {
  if (state == State::kTimeWait && host_.in_time_wait >= host_.config.max_time_wait) {
    host_.counters.add(Counter::kTimeWaitOverflows);
    send_ack();
    state = State::kClosed;
  }
  host_.half_open -= state_ == State::kSynReceived ? 1 : 0;
  host_.in_time_wait -= state_ == State::kTimeWait ? 1 : 0;
  state_ = state;
  host_.half_open += state_ == State::kSynReceived ? 1 : 0;
  host_.in_time_wait += state_ == State::kTimeWait ? 1 : 0;
  if (state == State::kTimeWait || state == State::kClosed) {
    sender_.abandon();
    restore_mtu_at_ = ack_at_ = kNever;
    expires_at_ = state == State::kTimeWait ? host_.now + host_.config.time_wait : kNever;
  }
}

void Connection::fail(Failure failure) {
  const bool refused_or_reset = failure == Failure::kRefused || failure == Failure::kReset;
  host_.counters.add(refused_or_reset ? Counter::kConnectionsReset : Counter::kConnectionsTimedOut);
  failure_ = failure;
  set_state(State::kClosed);
  if (held_ && blocked_) {
    blocked_ = false;
    host_.application.on_writable(*this);
  }
  deliver();
}

// Hands over what is stored, then the end of the stream or the failure. Any callback may pause or close.
void Connection::deliver() {
  // A full receive buffer goes in several turns, so that other connections get theirs.
  constexpr std::size_t kBudgetBytes = std::size_t{128} << 10U;
  deliver_at_ = kNever;
  for (std::size_t delivered = 0; held_ && !paused_ && receiver_.has_unread();) {
    if (delivered >= kBudgetBytes) {
      deliver_at_ = host_.now;
      return;
    }
    const std::string_view piece = receiver_.unread_piece();
    host_.application.on_data(*this, piece);
    receiver_.consume(piece.size());
    delivered += piece.size();
  }
  if (held_ && !paused_ && receiver_.ended() && !end_reported_) {
    end_reported_ = true;
    host_.application.on_end_of_stream(*this);
  }
  if (held_ && !paused_ && failure_ != Failure::kNone && !failure_reported_) {
    failure_reported_ = true;
    host_.application.on_failure(*this, failure_);
  }
  if (!held_) {
    receiver_.discard();
  }
}

}  // namespace mx::tcp
