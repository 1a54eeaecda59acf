// How the sender learns from ACKs and timers that something arrived or was lost. The stack's thread.
#include <algorithm>

#include "dataplane/tcp/sender.h"

namespace mx::tcp {
namespace {

// RFC 8985 7.2 sends one probe, and none in recovery, so that a lost probe, or a lost retransmission with nothing
// behind it, waits for the timer: thousands of round trips on a LAN. We go on probing at doubling intervals, as
// QUIC does (RFC 9002 6.2), up to this many times.
constexpr int kMaxProbes = 5;
// TLP.max_ack_delay of RFC 8985 7.2.
constexpr Duration kPeerAckDelay = std::chrono::milliseconds(200);
// For this long after a loss, a lone segment's late ACK is more likely lost than delayed.
constexpr Duration kLossMemory = std::chrono::seconds(1);
constexpr Duration kMaxPersistInterval = std::chrono::seconds(15);

}  // namespace

void Sender::on_ack(const Acknowledgment& ack, Time now) {
  if (ack.position < acknowledged_) {
    return;
  }
  const std::int64_t newly_acknowledged = ack.position - acknowledged_;
  // RFC 5681 2.
  const bool duplicate =
      ack.bare && newly_acknowledged == 0 && next_ > acknowledged_ && ack.position + ack.window == edge_;
  update_window(ack, now);
  if (next_ == acknowledged_ && probed_end_ == 0) {
    return;
  }

  std::span<Range> blocks;
  const std::optional<Range> reported = sort_out_sacks(ack, blocks);
  const bool was_recovering = recovering();
  const Scoreboard::Delivery delivery =
      scoreboard_.on_ack(ack.position, blocks, ack.echo_before, round_trip_.minimum(), now);
  if (delivery.round_trip) {
    round_trip_.sample(*delivery.round_trip, now);
  }
  if (newly_acknowledged > 0) {
    acknowledged_ = ack.position;
    if (buffered_bytes() == 0) {
      buffer_.clear();
    }
    buffer_.release_before(std::min(acknowledged_, written_));
    timeouts_ = 0;
    waiting_since_ = now;
    timeout_at_ = next_ == acknowledged_ ? kNever : now + round_trip_.timeout();  // RFC 6298 5.2, 5.3
  }
  if (was_recovering && !recovering()) {
    scoreboard_.on_recovery_ended();
  }
  if (reported && probed_end_ == 0) {
    scoreboard_.on_duplicate_report(acknowledged_, next_);
  }
  // The window stays put until something sent after its last reduction has arrived.
  if (delivery.bytes > 0 && (scoreboard_.last_delivered() > reduced_at_ || congestion_.in_slow_start())) {
    congestion_.on_delivered(delivery.bytes, flight_);
  }

  if (sack_) {
    judge_probe(ack, ack.bare && newly_acknowledged == 0 && ack.sacks.empty(), reported, now);
    detect_losses(now);
  } else {
    count_duplicate_acks(duplicate, newly_acknowledged, now);
  }
  if (delivery.bytes > 0 || newly_acknowledged > 0) {
    probes_ = 0;
    probe_due_ = false;
    arm_probe(now);
  }
}

// RFC 9293 3.10.7.4, fifth check. An ACK that advances is new whatever carried it.
void Sender::update_window(const Acknowledgment& ack, Time now) {
  if (ack.position == acknowledged_ && ack.carried_at < window_carried_at_) {
    return;
  }
  const bool was_closed = edge_ <= acknowledged_;
  window_carried_at_ = ack.carried_at;
  edge_ = ack.position + ack.window;
  largest_window_ = std::max(largest_window_, ack.window);
  if (ack.window == 0) {
    waiting_since_ = now;  // A peer that answers may keep its window closed for ever (RFC 9293 3.8.6.1).
  } else if (was_closed && timeouts_ > 0) {
    // The peer had taken its window back and dropped what was in it. That need not wait for a backed-off timer.
    scoreboard_.mark_all_lost(false);
    timeouts_ = 0;
    timeout_at_ = now + round_trip_.timeout();
  }
}

// Leaves the believable blocks in `blocks`, ascending, and returns the one that reports a duplicate (RFC 2883 5).
std::optional<Range> Sender::sort_out_sacks(const Acknowledgment& ack, std::span<Range>& blocks) const {
  if (!sack_ || ack.sacks.empty()) {
    return std::nullopt;
  }
  blocks = ack.sacks;
  std::optional<Range> reported;
  const Range first = blocks[0];
  if (first.end <= ack.position ||
      (blocks.size() > 1 && blocks[1].start <= first.start && first.end <= blocks[1].end)) {
    reported = first;
  }
  const auto end = std::remove_if(blocks.begin(), blocks.end(), [&](Range block) {
    return block.size() <= 0 || block.start < ack.position || block.end > next_;
  });
  blocks = {blocks.begin(), end};
  std::sort(blocks.begin(), blocks.end(), [](Range left, Range right) { return left.start < right.start; });
  return reported;
}

// For a peer without SACK: fast retransmit (RFC 5681 3.2), and NewReno's partial ACKs (RFC 6582 3.2).
void Sender::count_duplicate_acks(bool duplicate, std::int64_t newly_acknowledged, Time now) {
  constexpr std::int64_t kThreshold = 3;
  if (duplicate) {
    duplicate_acks_ = std::min(duplicate_acks_ + 1, static_cast<std::int64_t>(scoreboard_.segments()));
    if (duplicate_acks_ == kThreshold && !recovering()) {
      react_to_loss(scoreboard_.mark_first_lost(), now);
    }
  } else if (newly_acknowledged > 0 && recovering()) {
    duplicate_acks_ = std::max<std::int64_t>(duplicate_acks_ - (newly_acknowledged - 1) / mss_, 0);
    if (duplicate_acks_ > 0 || !scoreboard_.has_lost()) {
      scoreboard_.mark_first_lost();
      repair_due_ = true;
    }
  } else if (newly_acknowledged > 0) {
    duplicate_acks_ = 0;
  }
}

// RFC 8985 7.4.2: a probe that repaired a loss must still cost the window its half.
void Sender::judge_probe(const Acknowledgment& ack, bool duplicate, std::optional<Range> reported, Time now) {
  if (probed_end_ == 0 || ack.position < probed_end_) {
    return;
  }
  // A report leaves out a FIN, which takes up the last position.
  if (duplicate || (reported && reported->end >= probed_end_ - 1)) {
    probed_end_ = 0;
  } else if (ack.position > probed_end_) {
    probed_end_ = 0;
    last_loss_at_ = now;
    reduced_at_ = scoreboard_.last_sent();
    congestion_.on_loss(congestion_.window());
  }
}

void Sender::detect_losses(Time now) {
  const Scoreboard::Losses losses = scoreboard_.detect_losses(round_trip_, recovering(), now);
  reorder_at_ = losses.check_at;
  if (losses.latest != 0) {
    react_to_loss(losses.latest, now);
  }
}

// One reduction for each window of data. A lost retransmission is a second sign of congestion (RFC 5681 4.3).
void Sender::react_to_loss(Scoreboard::Serial lost, Time now) {
  last_loss_at_ = now;
  if (lost > reduced_at_ || !recovering()) {
    recovery_end_ = next_;
    repair_due_ = true;
  }
  if (lost > reduced_at_) {
    counters_.add(Counter::kFastRecoveries);
    reduced_at_ = scoreboard_.last_sent();
    probed_end_ = 0;
    congestion_.on_loss(flight_);
  }
}

// RFC 8985 7.2.
void Sender::arm_probe(Time now) {
  probe_at_ = kNever;
  if (!sack_ || next_ == acknowledged_ || timeouts_ > 0 || probes_ >= kMaxProbes || !round_trip_.known()) {
    return;
  }
  Duration wait = std::max(2 * round_trip_.smoothed(), config_.min_probe_timeout) * (1U << probes_);
  if (scoreboard_.segments() == 1 && probes_ == 0 && now - last_loss_at_ > kLossMemory) {
    wait += kPeerAckDelay;
  }
  if (probes_ == 0 || now + wait < timeout_at_) {
    probe_at_ = std::min(now + wait, timeout_at_);
  }
}

Sender::Alarm Sender::on_timer(Time now) {
  if (reorder_at_ <= now) {
    detect_losses(now);
  }
  if (probe_at_ <= now) {
    probe_at_ = kNever;
    probe_due_ = true;
    return Alarm::kNone;
  }
  if (std::min(timeout_at_, persist_at_) > now) {
    return Alarm::kNone;
  }
  if (now - waiting_since_ >= config_.give_up_after) {
    return Alarm::kGiveUp;
  }
  if (persist_at_ <= now) {  // RFC 9293 3.8.6.1
    persist_at_ = now + std::min(round_trip_.timeout(++window_probes_), kMaxPersistInterval);
    return Alarm::kProbeWindow;
  }
  on_timeout(now);
  return Alarm::kTimedOut;
}

// RFC 6298 5.4 to 5.6, RFC 8985 6.3.
void Sender::on_timeout(Time now) {
  counters_.add(Counter::kRetransmissionTimeouts);
  congestion_.on_timeout(flight_, timeouts_ == 0);
  scoreboard_.mark_all_lost(timeouts_ > 0);
  recovery_end_ = next_;
  reduced_at_ = scoreboard_.last_sent();
  last_loss_at_ = now;
  duplicate_acks_ = probed_end_ = 0;
  probe_due_ = false;
  probe_at_ = reorder_at_ = kNever;
  timeout_at_ = now + round_trip_.timeout(++timeouts_);
}

}  // namespace mx::tcp
