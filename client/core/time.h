// The core's time, where it comes from, and what a timeout in seconds means. Any thread.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "multiplexer/defaults.h"

namespace multiplexer::core {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

inline constexpr Time kNever = Time::max();
inline constexpr Duration kForever = Duration::max();

class Clock {
 public:
  virtual ~Clock() = default;
  virtual Time now() const = 0;
  // For telling the program when; nothing is timed by it.
  virtual std::uint64_t microseconds_since_1970() const {
    return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  }
};

// Negative and infinite set no deadline; 0 and NaN do not wait.
constexpr Duration duration_of(float seconds) {
  if (seconds < 0 || seconds > MAX_SECONDS) return kForever;
  if (!(seconds > 0)) return Duration::zero();
  return Duration(static_cast<Duration::rep>(static_cast<double>(seconds) * Duration::period::den));
}

// A message with this timeout outlasts it for as long as its connection makes progress.
inline constexpr Duration kDefaultTimeout = duration_of(DEFAULT_TIMEOUT);

constexpr Duration timeout_of(float seconds) {
  return seconds == DEFAULT_TIMEOUT ? kDefaultTimeout : duration_of(seconds);
}

constexpr Time after(Time start, Duration duration) { return duration >= kNever - start ? kNever : start + duration; }

constexpr Duration time_left(Time now, Time deadline) {
  return deadline == kNever ? kForever : std::max(deadline - now, Duration::zero());
}

}  // namespace multiplexer::core
