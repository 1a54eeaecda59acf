// Decides how long an idle shard spins before it sleeps. Shard thread.
#pragma once

#include "dataplane/clock.h"

namespace mx::dataplane {

// Duration::max() never sleeps.
struct BusyPoll {
  Duration shortest{};
  Duration longest{};
};

// Waking takes longer than routing a message does. So while work keeps coming within the longest spin, the shard waits
// that long for more; after one longer lull it is back at the shortest, since the rest would be wasted.
class Spin {
 public:
  explicit Spin(BusyPoll bounds) : bounds_(bounds), limit_(bounds.shortest) {}

  // After each turn, which began at `now`. Returns whether to sleep.
  bool is_over(bool found_work, Instant now) {
    if (found_work) {
      if (is_idle_ && now - idle_since_ >= bounds_.shortest)
        limit_ = now - idle_since_ <= bounds_.longest ? bounds_.longest : bounds_.shortest;
      is_idle_ = false;
      return false;
    }
    if (!is_idle_) idle_since_ = now;
    is_idle_ = true;
    return now - idle_since_ >= limit_;
  }

 private:
  const BusyPoll bounds_;
  Duration limit_;
  Instant idle_since_;
  bool is_idle_ = false;
};

}  // namespace mx::dataplane
