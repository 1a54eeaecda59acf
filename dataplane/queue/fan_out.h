// Follows the copies of a run whose recipients were all blocked, to find the frames that none of them got. The
// recipients' shards share it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

namespace mx::dataplane {

class QueueMemory;

class FanOut {
 public:
  FanOut(QueueMemory* home, std::uint32_t copies, std::span<const std::uint32_t> peer_types)
      : home(home), open_copies_(copies), type_count_(std::min(peer_types.size(), peer_types_.size())) {
    std::copy_n(peer_types.begin(), type_count_, peer_types_.begin());
  }

  // One copy has left its queue, with its last `unwritten_frames` lost. The last to do so learns how many frames at the
  // run's end no copy brought, and must free this.
  std::optional<std::uint32_t> settle(std::uint32_t unwritten_frames) {
    std::uint32_t least = least_unwritten_frames_.load(std::memory_order_relaxed);
    while (unwritten_frames < least &&
           !least_unwritten_frames_.compare_exchange_weak(least, unwritten_frames, std::memory_order_relaxed)) {
    }
    if (open_copies_.fetch_sub(1, std::memory_order_acq_rel) > 1) return std::nullopt;
    return least_unwritten_frames_.load(std::memory_order_relaxed);
  }

  // Those of the first seven rules that ask for a report.
  std::span<const std::uint32_t> peer_types() const { return {peer_types_.data(), type_count_}; }

  QueueMemory* const home;

 private:
  std::atomic<std::uint32_t> open_copies_;
  std::atomic<std::uint32_t> least_unwritten_frames_{UINT32_MAX};
  std::array<std::uint32_t, 7> peer_types_{};
  std::uint32_t type_count_;
};

}  // namespace mx::dataplane
