// What a client knows of a broker's monotonic clock: that it is ahead of its own by between two bounds. A deadline is
// written by the upper one and read by the lower, so that an error of either end only ever makes it later.
#pragma once

#include <algorithm>
#include <cstdint>

#include "client/core/time.h"

namespace multiplexer::core {

class BrokerClock {
 public:
  bool known() const { return known_; }

  // The broker read `clock_us` at some time between the two.
  void add_reading(Time asked_at, Time answered_at, std::uint64_t clock_us) {
    const auto reading = static_cast<std::int64_t>(std::min(clock_us, kHighestUs));
    std::int64_t low = reading - microseconds(answered_at) - 1;
    std::int64_t high = reading - microseconds(asked_at) + 1;
    const std::int64_t old_low = low_us_ - drift_us(answered_at);
    const std::int64_t old_high = high_us_ + drift_us(answered_at);
    if (known_ && low <= old_high && high >= old_low) {  // else one of the clocks has stood still
      low = std::max(low, old_low);
      high = std::min(high, old_high);
    }
    low_us_ = low;
    high_us_ = high;
    read_at_ = answered_at;
    known_ = true;
  }

  // 0 stands for no deadline.
  std::uint64_t to_broker(Time deadline, Time now) const {
    if (!known_ || deadline == kNever) return 0;
    return std::max<std::int64_t>(1, microseconds(deadline) + high_us_ + drift_us(now));
  }
  Time from_broker(std::uint64_t deadline_us, Time now) const {
    if (!known_ || deadline_us == 0 || deadline_us > kHighestUs) return kNever;
    const std::int64_t own_us = static_cast<std::int64_t>(deadline_us) - low_us_ + drift_us(now);
    return Time(std::chrono::microseconds(own_us));
  }

  // For what has happened. The upper bound is the closer one, since a client may be slow to read an answer.
  Time past_from_broker(std::uint64_t time_us) const {
    return Time(std::chrono::microseconds(static_cast<std::int64_t>(std::min(time_us, kHighestUs)) - high_us_));
  }

 private:
  static constexpr std::uint64_t kHighestUs = std::uint64_t{1} << 51;  // 71 years, so that nothing overflows
  static constexpr std::int64_t kDriftOneIn = 5000;

  static std::int64_t microseconds(Time time) { return time.time_since_epoch() / std::chrono::microseconds(1); }
  std::int64_t drift_us(Time now) const {
    return std::max<std::int64_t>(0, microseconds(now) - microseconds(read_at_)) / kDriftOneIn;
  }

  bool known_ = false;
  std::int64_t low_us_ = 0;
  std::int64_t high_us_ = 0;
  Time read_at_;
};

}  // namespace multiplexer::core
