// The engine's time, and what a timeout in seconds means. Any thread.
#pragma once

#include <chrono>
#include <ctime>

#include "multiplexer/defaults.h"

namespace multiplexer::detail {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Time kNever = Time::max();
inline constexpr Duration kForever = Duration::max();

// Negative and infinite set no deadline; 0 and NaN do not wait.
constexpr Duration duration_of(float seconds) {
  if (seconds < 0 || seconds > MAX_SECONDS) return kForever;
  if (!(seconds > 0)) return Duration::zero();
  return Duration(static_cast<Duration::rep>(static_cast<double>(seconds) * Duration::period::den));
}

constexpr Time after(Time start, Duration duration) { return duration >= kNever - start ? kNever : start + duration; }

// The time of the kernel's last tick, some milliseconds ago, for a fifth of the cost of Clock::now().
inline Time last_tick() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return Time(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

inline Time deadline_in(float seconds) { return after(Clock::now(), duration_of(seconds)); }

}  // namespace multiplexer::detail
