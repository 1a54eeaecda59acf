// The time for a transport's timers, which stands still while the process does: a peer is not late for having met a
// broker that was frozen, swapped out or migrated. Shard thread.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "dataplane/clock.h"

namespace mx::dataplane {

class RunningTime {
 public:
  // Of the time between two polls, this much counts besides the sleep that was asked for.
  static constexpr Duration kLongestTurn = std::chrono::milliseconds(100);

  // Once for each poll. Returns the time since the first, less all pauses.
  Duration advance(Instant now) {
    const Duration passed = now - last_.value_or(now);
    const Duration sleep = std::exchange(sleep_, {});
    last_ = now;
    return elapsed_ += passed - sleep > kLongestTurn ? sleep + kLongestTurn : passed;
  }

  void will_sleep(Duration timeout) { sleep_ = std::max(sleep_, timeout); }

 private:
  std::optional<Instant> last_;
  Duration sleep_{};
  Duration elapsed_{};
};

}  // namespace mx::dataplane
