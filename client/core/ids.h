// Draws message ids, and remembers the last ones received.
#pragma once

#include <array>
#include <cstdint>
#include <random>

#include "multiplexer/defaults.h"

namespace multiplexer::core {

inline std::uint64_t random_seed() {
  std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

// SplitMix64's mixing function, so that a counter gives ids that look random. The top three bits are fixed: the id, and
// all that can be counted up from it, are then varints of nine bytes, and no branch on their length is mispredicted.
constexpr std::uint64_t id_for(std::uint64_t counter) {
  counter *= 0x9E3779B97F4A7C15;
  counter = (counter ^ counter >> 30) * 0xBF58476D1CE4E5B9;
  counter = (counter ^ counter >> 27) * 0x94D049BB133111EB;
  return (counter ^ counter >> 31) >> 3 | std::uint64_t{1} << 62;
}

// A ring of ids with hash chains through it. Nothing is ever unlinked: a link to a position that the ring has since
// passed ends its chain, and at worst leads to some other recent id.
class RecentIds {
 public:
  // False when `id`, which is not 0, is among the last REMEMBERED_MESSAGE_IDS.
  bool insert(std::uint64_t id) {
    // Ids that are counted up, as this SDK's are, take neighbouring buckets, which the cache has ready.
    const std::uint64_t scattered = (id >> kBucketBits) * 0x9E3779B97F4A7C15 >> (64 - kBucketBits);
    Position& newest = newest_in_bucket_[(id + scattered) % newest_in_bucket_.size()];
    // The first link is followed whether or not it is stale, which is a toss-up that a branch would often get wrong.
    for (Position position = newest;;) {
      if (ids_[position % kSize] == id) return false;
      const Position older = older_[position % kSize];
      const unsigned step = static_cast<Position>(position - older - 1) + 1U;
      if (static_cast<Position>(next_ - position) + step > kSize) [[likely]]
        break;
      position = older;
    }
    ids_[next_ % kSize] = id;
    older_[next_ % kSize] = newest;
    newest = next_++;
    return true;
  }

 private:
  using Position = std::uint16_t;  // wraps, with the ring
  static constexpr std::size_t kSize = REMEMBERED_MESSAGE_IDS;
  static constexpr int kBucketBits = 14;

  std::array<Position, 1 << kBucketBits> newest_in_bucket_{};
  std::array<std::uint64_t, kSize> ids_{};
  std::array<Position, kSize> older_{};
  Position next_ = kSize + 1;  // so that the empty buckets' 0 is out of the ring
};

}  // namespace multiplexer::core
