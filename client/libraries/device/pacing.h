// The arithmetic of --rate and of rate logging, on times that the caller gives. One thread for each object.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "client/libraries/flow/deadline.h"
#include "multiplexer/device/device.h"

namespace multiplexer::device {

using Seconds = std::chrono::duration<double>;

class RateLimiter {
 public:
  RateLimiter(double calls_per_second, flow::Clock::time_point start) : period_(1 / calls_per_second), start_(start) {}

  // How long to wait after a call that ended at `now`. Sleeps overshoot, so the calls keep to a schedule; but a stall
  // is made up for only by MAX_CATCH_UP, not by a long burst.
  Seconds pause_after_call(flow::Clock::time_point now) {
    const Seconds elapsed = now - start_;
    due_ = std::max(due_ + period_, elapsed - MAX_CATCH_UP);
    return std::max(due_ - elapsed, Seconds(0));
  }

  static constexpr Seconds MAX_CATCH_UP{0.01};

 private:
  Seconds period_;
  flow::Clock::time_point start_;
  Seconds due_{0};
};

inline std::string describe_rate(const std::string& channel, bool bound, const ChannelCounters& before,
                                 const ChannelCounters& now, Seconds interval) {
  constexpr double BYTES_PER_MB = 1e6;
  return fmt::format("{}: {} {:.0f} msg/s ({:.3f} MB/s){}", channel, bound ? "received" : "sent",
                     static_cast<double>(now.messages - before.messages) / interval.count(),
                     static_cast<double>(now.bytes - before.bytes) / BYTES_PER_MB / interval.count(),
                     now.lost == before.lost ? "" : fmt::format(", {} lost", now.lost - before.lost));
}

}  // namespace multiplexer::device
