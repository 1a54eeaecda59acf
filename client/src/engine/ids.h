// Draws message ids, and remembers the last ones received.
#pragma once

#include <array>
#include <cstdint>
#include <random>

#include "multiplexer/defaults.h"

namespace multiplexer::detail {

inline std::uint64_t random_seed() {
  std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

// SplitMix64's mixing function. It is a bijection, so a counter gives ids that look random and never repeat.
constexpr std::uint64_t id_for(std::uint64_t counter) {
  counter *= 0x9E3779B97F4A7C15;
  counter = (counter ^ counter >> 30) * 0xBF58476D1CE4E5B9;
  counter = (counter ^ counter >> 27) * 0x94D049BB133111EB;
  counter ^= counter >> 31;
  return counter != 0 ? counter : 1;
}

// A ring of ids with hash chains through it. Nothing is ever unlinked: a link to a position that the ring has since
// passed ends its chain. Under the engine's lock.
class RecentIds {
 public:
  // False when `id` is among the last REMEMBERED_MESSAGE_IDS.
  bool insert(std::uint64_t id) {
    std::uint64_t& newest = newest_in_bucket_[id * 0x9E3779B97F4A7C15 >> (64 - kBucketBits)];
    for (std::uint64_t position = newest; next_position_ - position <= kSize;) {
      const Slot& slot = ring_[position % kSize];
      if (slot.id == id) return false;
      position = slot.older;
    }
    ring_[next_position_ % kSize] = {id, newest};
    newest = next_position_++;
    return true;
  }

 private:
  static constexpr std::size_t kSize = REMEMBERED_MESSAGE_IDS;
  static constexpr int kBucketBits = 13;

  struct Slot {
    std::uint64_t id;
    std::uint64_t older;
  };

  std::array<std::uint64_t, 1 << kBucketBits> newest_in_bucket_{};
  std::array<Slot, kSize> ring_{};
  std::uint64_t next_position_ = kSize + 1;  // so that the empty buckets' 0 is out of the ring
};

}  // namespace multiplexer::detail
