// How much one direction of a connection may buffer: enough to keep its path full. The stack's thread.
#pragma once

#include <algorithm>

#include "dataplane/tcp/types.h"

namespace mx::tcp {

// It follows what moves in the shortest round trip, so a queue on the way, or a slow reader, makes it no larger.
class BufferSize {
 public:
  explicit BufferSize(std::int64_t least_bytes) : bytes_(least_bytes) {}

  std::int64_t bytes() const { return bytes_; }

  // All before `position` has moved. `most_bytes` may change from call to call.
  void on_progress(Position position, Duration round_trip, std::int64_t least_bytes, std::int64_t most_bytes,
                   Time now) {
    const Duration elapsed = now - measured_at_;
    const Duration period = std::max(round_trip, kShortestPeriod);
    if (elapsed < period) return;
    const double moved =
        static_cast<double>(position - measured_to_) * (round_trip / std::chrono::duration<double>(elapsed));
    // A recovery moves nothing for a round trip or two, so it shrinks by only an eighth in each.
    const std::int64_t kept = bytes_ - bytes_ / 8 * std::min<std::int64_t>(elapsed / period, 8);
    bytes_ =
        std::max(std::min(std::max(static_cast<std::int64_t>(kRoundTrips * moved), kept), most_bytes), least_bytes);
    measured_to_ = position;
    measured_at_ = now;
  }

 private:
  // Slow start doubles the rate in the round trip that measures it, and a recovery holds two round trips of data.
  static constexpr double kRoundTrips = 4;
  static constexpr Duration kShortestPeriod = std::chrono::milliseconds(1);

  std::int64_t bytes_;
  Position measured_to_ = 1;
  Time measured_at_ = kLongAgo;
};

}  // namespace mx::tcp
