// Buffers a connection's outgoing bytes and chooses the next segment. The stack's thread.
#include "dataplane/tcp/sender.h"

#include <algorithm>

namespace mx::tcp {

void Sender::open(const Opening& opening, Time now) {
  mss_ = opening.mss;
  sack_ = opening.sack;
  edge_ = acknowledged_ + opening.window;
  largest_window_ = opening.window;
  last_sent_at_ = now;
  congestion_.open(mss_, opening.handshake_was_lost);
  if (opening.round_trip) {
    round_trip_.sample(*opening.round_trip, now);
  } else if (opening.handshake_was_lost) {
    round_trip_.note_lost_handshake();
  }
}

std::size_t Sender::write(std::string_view bytes, Loan* loan) {
  const auto room = static_cast<std::size_t>(std::max<std::int64_t>(capacity_.bytes() - buffered_bytes(), 0));
  const std::int64_t taken = buffer_.append(written_, bytes.substr(0, room), loan);
  written_ += taken;
  return static_cast<std::size_t>(taken);
}

void Sender::abandon() {
  buffer_.clear();
  scoreboard_.clear();
  timeout_at_ = probe_at_ = reorder_at_ = persist_at_ = kNever;
}

// A segment too big for the path says nothing about congestion (RFC 1191 6.4).
void Sender::set_mss(std::int64_t mss) {
  if (mss < mss_) {
    scoreboard_.shrink_segments(mss);
  }
  mss_ = mss;
  congestion_.set_mss(mss);
}

// Without SACK, each duplicate ACK stands for a segment that left the network (RFC 5681 3.2, RFC 3042).
std::int64_t Sender::in_flight() const {
  return std::max<std::int64_t>(scoreboard_.in_flight() - duplicate_acks_ * mss_, 0);
}

Transmission Sender::resend(Range range) const {
  return {{range.start, std::min(range.end, written_)}, range.end > written_, true};
}

std::optional<Transmission> Sender::plan(Time now) {
  if (next_ == acknowledged_ && now - last_sent_at_ > round_trip_.timeout()) {
    congestion_.restart_after_idle();
  }
  const std::int64_t allowance = congestion_.window() - in_flight();
  if (scoreboard_.has_lost()) {
    const Transmission repair = resend(scoreboard_.next_lost(mss_));
    if (repair_due_ || probe_due_ || repair.data.size() <= allowance) {
      return repair;
    }
    return std::nullopt;
  }
  if (!probe_due_) {
    return plan_new_data(allowance, now);
  }
  // RFC 8985 7.3: a probe is new data if there is any, and else the last segment again.
  const std::optional<Transmission> fresh = plan_new_data(mss_, now);
  return fresh ? *fresh : resend(scoreboard_.last_unconfirmed());
}

std::optional<Transmission> Sender::plan_new_data(std::int64_t allowance, Time now) {
  const std::int64_t unsent = written_ - next_;
  if (unsent <= 0) {
    return finished_ && unsent == 0 ? std::optional(Transmission{{next_, next_}, true, false}) : std::nullopt;
  }
  // At this many segments in flight it waits, and what is written meanwhile goes in fuller ones.
  if (scoreboard_.segments() >= static_cast<std::size_t>(std::max<std::int64_t>(4096, capacity_.bytes() / 1024))) {
    return std::nullopt;
  }
  const std::int64_t offload =
      std::min<std::int64_t>(config_.segmentation_offload_bytes, SendBuffer::kMaxGatheredBytes);
  const std::int64_t most = std::clamp(offload, mss_, std::int64_t{OutgoingFrame::kMaxSegments} * mss_);
  std::int64_t bytes = std::min(std::min(unsent, edge_ - next_), std::min(allowance, most));
  // There is no Nagle delay, since the broker writes once a turn. But a window is not filled with a runt while an
  // ACK is on its way to widen it (RFC 9293 3.8.6.2.1).
  const bool idle = next_ == acknowledged_;
  if (bytes < unsent && (bytes > mss_ || (bytes < mss_ && !idle))) {
    bytes -= bytes % mss_;
  }
  if (bytes > 0) {
    return Transmission{{next_, next_ + bytes}, finished_ && bytes == unsent, false};
  }
  if (idle && persist_at_ == kNever) {
    persist_at_ = now + round_trip_.timeout();
    waiting_since_ = now;
  }
  return std::nullopt;
}

void Sender::on_sent(const Transmission& transmission, Time now) {
  const Range range{transmission.data.start, transmission.data.end + (transmission.fin ? 1 : 0)};
  if (transmission.resend) {
    counters_.add(Counter::kSegmentsRetransmitted);
    scoreboard_.on_resent(range, now);
    if (probe_due_ && !recovering()) {
      probed_end_ = next_;
    }
  } else {
    if (next_ == acknowledged_) {
      waiting_since_ = now;
    }
    scoreboard_.on_sent(transmission.data, transmission.fin, mss_, now);
    next_ = range.end;
    flight_ = next_ - acknowledged_;
    persist_at_ = kNever;
    window_probes_ = 0;
  }
  if (probe_due_) {
    counters_.add(Counter::kLossProbes);
    ++probes_;
  }
  // RFC 6298 5.1. The first probe restarts the timer (RFC 8985 7.3), and so does a fast retransmit.
  if (timeout_at_ == kNever || (probe_due_ && probes_ == 1) || (repair_due_ && range.start == acknowledged_)) {
    timeout_at_ = now + round_trip_.timeout(timeouts_);
  }
  repair_due_ = probe_due_ = false;
  last_sent_at_ = now;
  arm_probe(now);
}

}  // namespace mx::tcp
