// Draws message ids, and remembers the last ones received.
#pragma once

#include <algorithm>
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
  [[gnu::always_inline]] bool insert(std::uint64_t id) {
    // Ids that are counted up, as this SDK's are, take neighbouring buckets, which the cache has ready.
    const std::uint64_t scattered = (id >> kBucketBits) * 0x9E3779B97F4A7C15 >> (64 - kBucketBits);
    Position& newest = newest_in_bucket_[(id + scattered) % newest_in_bucket_.size()];
    // And each is above all that its sender's were before, which shows it to be new without a search.
    std::uint64_t& highest = highest_[range_of(id)];
    if (id > highest) {
      highest = id;
    } else if (is_in_chain(id, newest)) {
      return false;
    }
    ids_[next_ % kSize] = id;
    older_[next_ % kSize] = newest;
    newest = next_++;
    if (next_ == 0) [[unlikely]] {  // ids that have left the ring would in the end keep every range high
      highest_ = {};
      for (const std::uint64_t kept : ids_) highest_[range_of(kept)] = std::max(highest_[range_of(kept)], kept);
    }
    return true;
  }

 private:
  using Position = std::uint16_t;  // wraps, with the ring
  static constexpr std::size_t kSize = REMEMBERED_MESSAGE_IDS;
  static constexpr int kBucketBits = 14;

  static std::size_t range_of(std::uint64_t id) { return (id >> 32) * 0x9E3779B97F4A7C15 >> 56; }

  bool is_in_chain(std::uint64_t id, Position position) const {
    // The first link is followed whether or not it is stale, which is a toss-up that a branch would often get wrong.
    while (ids_[position % kSize] != id) {
      const Position older = older_[position % kSize];
      const unsigned step = static_cast<Position>(position - older - 1) + 1U;
      if (static_cast<Position>(next_ - position) + step > kSize) [[likely]]
        return false;
      position = older;
    }
    return true;
  }

  std::array<std::uint64_t, 256> highest_{};  // no id in the ring is above that of its range
  std::array<Position, 1 << kBucketBits> newest_in_bucket_{};
  std::array<std::uint64_t, kSize> ids_{};
  std::array<Position, kSize> older_{};
  Position next_ = kSize + 1;  // so that the empty buckets' 0 is out of the ring
};

}  // namespace multiplexer::core
