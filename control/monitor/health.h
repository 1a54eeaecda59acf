// Whether every loop still turns. Any thread.
#pragma once

#include <algorithm>

#include "control/core/status.h"
#include "dataplane/shard/shared_state.h"

namespace mx::control {

inline dataplane::Duration lag_behind(const dataplane::SharedState& shared, dataplane::Instant due) {
  return std::max(shared.clock.now() - due, dataplane::Duration::zero());
}

inline dataplane::Duration lag_of(const dataplane::SharedState& shared, const dataplane::PerShard& shard) {
  return lag_behind(shared, dataplane::Instant(dataplane::Duration(shard.counters.next_turn_due_ns.get())));
}

inline bool shards_are_turning(const dataplane::SharedState& shared, dataplane::Duration stalled_after) {
  return std::all_of(shared.shards.begin(), shared.shards.end(),
                     [&](const dataplane::PerShard& shard) { return lag_of(shared, shard) < stalled_after; });
}

inline constexpr dataplane::Duration kStalledAfter = std::chrono::seconds(2);

}  // namespace mx::control
