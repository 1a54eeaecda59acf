// Time as the broker sees it: injected, so that tests advance it instead of sleeping. Any thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

namespace mx::dataplane {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;

inline Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

inline double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

class Clock {
 public:
  virtual ~Clock() = default;
  virtual Instant now() const = 0;
  // The processor time that the calling thread has used. It costs a system call.
  virtual Duration thread_time() const { return now().time_since_epoch(); }
  // For stamping records and logs only; nothing is timed by it.
  virtual std::uint64_t microseconds_since_1970() const = 0;
};

class SystemClock final : public Clock {
 public:
  Instant now() const override { return std::chrono::steady_clock::now(); }
  Duration thread_time() const override {
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return std::chrono::seconds(used.tv_sec) + Duration(used.tv_nsec);
  }
  std::uint64_t microseconds_since_1970() const override {
    return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  }
};

}  // namespace mx::dataplane
