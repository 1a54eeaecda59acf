// One timer for each stream, set and cancelled in constant time. Shard thread.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "dataplane/clock.h"

namespace mx::dataplane {

// A timer never fires early unless it lies beyond the wheel's 6.4 s; its owner checks the time and sets it again.
class TimingWheel {
 public:
  static constexpr Duration kTick = std::chrono::milliseconds(50);

  explicit TimingWheel(Instant now) : done_tick_(now.time_since_epoch() / kTick) { heads_.fill(kNone); }

  // Replaces the timer that `id` had.
  void set(std::uint32_t id, Instant due) {
    if (id >= timers_.size()) timers_.resize(id + 1);
    cancel(id);
    const std::int64_t tick = std::clamp<std::int64_t>((due.time_since_epoch() + kTick - Duration(1)) / kTick,
                                                       done_tick_ + 1, done_tick_ + kBuckets - 1);
    const auto bucket = static_cast<std::uint32_t>(tick % kBuckets);
    timers_[id] = {bucket, kNone, heads_[bucket]};
    if (heads_[bucket] != kNone) timers_[heads_[bucket]].previous = id;
    heads_[bucket] = id;
  }

  // Leaves a timer that is due sooner, so that calling this often cannot keep it from firing.
  void set_no_later(std::uint32_t id, Instant due) {
    if (id < timers_.size() && timers_[id].bucket != kNone) {
      const std::int64_t ticks_ahead = (timers_[id].bucket - done_tick_ % kBuckets + kBuckets) % kBuckets;
      if (Instant((done_tick_ + ticks_ahead) * kTick) <= due) return;
    }
    set(id, due);
  }

  void cancel(std::uint32_t id) {
    if (id >= timers_.size() || timers_[id].bucket == kNone) return;
    const Timer timer = std::exchange(timers_[id], {});
    (timer.previous != kNone ? timers_[timer.previous].next : heads_[timer.bucket]) = timer.next;
    if (timer.next != kNone) timers_[timer.next].previous = timer.previous;
  }

  // Calls `fire(id)` for each timer that is due; it may set or cancel any.
  template <typename Fire>
  void advance(Instant now, Fire fire) {
    if (now < next_tick()) return;
    const std::int64_t now_tick = now.time_since_epoch() / kTick;
    done_tick_ = std::max(done_tick_, now_tick - kBuckets);  // after a long stall, one lap fires everything
    while (done_tick_ < now_tick) {
      const std::uint32_t& head = heads_[++done_tick_ % kBuckets];
      while (head != kNone) {
        const std::uint32_t id = head;
        cancel(id);
        fire(id);
      }
    }
  }

  Instant next_tick() const { return Instant((done_tick_ + 1) * kTick); }

 private:
  static constexpr std::int64_t kBuckets = 128;
  static constexpr std::uint32_t kNone = UINT32_MAX;

  struct Timer {
    std::uint32_t bucket = kNone;
    std::uint32_t previous = kNone;
    std::uint32_t next = kNone;
  };

  std::int64_t done_tick_;
  std::array<std::uint32_t, kBuckets> heads_;
  std::vector<Timer> timers_;
};

}  // namespace mx::dataplane
