// Whether every loop still turns. Any thread.
#pragma once

#include <algorithm>

#include "control/core/status.h"
#include "dataplane/shard/fabric.h"

namespace mx::control {

inline dataplane::Duration lag_behind(const dataplane::Fabric& fabric, dataplane::Instant due) {
  return std::max(fabric.clock.now() - due, dataplane::Duration::zero());
}

inline dataplane::Duration lag_of(const dataplane::Fabric& fabric, const dataplane::Port& shard) {
  return lag_behind(fabric, dataplane::Instant(dataplane::Duration(shard.counters.next_turn_due_ns.get())));
}

inline bool shards_are_turning(const dataplane::Fabric& fabric, dataplane::Duration stalled_after) {
  return std::all_of(fabric.ports.begin(), fabric.ports.end(),
                     [&](const dataplane::Port& shard) { return lag_of(fabric, shard) < stalled_after; });
}

inline constexpr dataplane::Duration kStalledAfter = std::chrono::seconds(2);

}  // namespace mx::control
