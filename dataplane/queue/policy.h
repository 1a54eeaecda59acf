// When a queue is full, and whether its senders then wait or their messages are dropped. Any thread.
#pragma once

#include <algorithm>

#include "dataplane/routing/peer.h"

namespace mx::dataplane {

struct QueueLoad {
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  std::uint64_t memory_bytes = 0;  // its own blocks, its parts of shared ones, and its index
  bool has_replaceable = false;    // which count in the memory alone
};

struct QueuePolicy {
  // During a stop a queue takes this much before it holds senders, since what they have written would be read too late.
  static constexpr std::uint64_t kStopBytes = 128 << 20;
  // A ring holds less than two sockets do. A queue that drops makes up for that, or moving to rings would lose bursts.
  static constexpr std::uint64_t kSocketBytes = 4 << 20;

  // A queue may take four times what is left for all, so the largest is full first and the sum stays within. A quarter
  // more is kept for small queues, so that stalled ones cannot leave the others without room.
  std::int64_t memory_allowance_bytes() const {
    return std::max(std::min(free_memory_bytes, INT64_MAX / 4) * 4, (free_memory_bytes + all_memory_bytes / 4) / 16);
  }

  bool is_out_of_memory(const QueueLoad& load) const {
    return (load.frames > 0 || load.has_replaceable) &&
           static_cast<std::int64_t>(load.memory_bytes) >= memory_allowance_bytes();
  }

  bool is_at_limit(const QueueLoad& load) const {
    if (is_out_of_memory(load)) return true;
    if (load.frames == 0) return false;
    if (is_stopping && limits.waits && load.bytes < kStopBytes) return false;
    if (uses_rings && !limits.waits && load.bytes < kSocketBytes) return false;
    return load.frames >= limits.frames || load.bytes >= limits.bytes;
  }

  // Of a queue that cannot be written just now, and whose peer last took something `idle` ago.
  Room room(const QueueLoad& load, Duration idle) const {
    if (!is_at_limit(load)) return load.frames >= limits.crowded_from_frames ? Room::kCrowded : Room::kBlocked;
    return limits.waits && idle < limits.max_wait ? Room::kFullHold : Room::kFullDrop;
  }

  // The same for a message that may replace another.
  Room latest_room(const QueueLoad& load, Duration idle) const {
    return is_out_of_memory(load) ? room(load, idle) : Room::kCrowded;
  }

  const QueueLimits& limits;
  std::int64_t all_memory_bytes = INT64_MAX / 2;  // for the queues of all shards together
  std::int64_t free_memory_bytes = all_memory_bytes;
  bool is_stopping = false;
  bool uses_rings = false;
};

}  // namespace mx::dataplane
