// The newest epoch in which each producer's key has come, so that an event of an older one is known to be overtaken.
// A key that a full table has pushed out is taken for new.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "client/core/trailer.h"

namespace multiplexer::core {

class KeyEpochs {
 public:
  // Until some producer's keys have moved there is nothing to look up.
  bool matters(Epoch epoch) const { return epoch != 0 || !buckets_.empty(); }

  // False when the event is overtaken. `subject` is its subject_hash().
  [[gnu::always_inline]] bool admit(std::uint64_t subject, Epoch epoch) {
    if (buckets_.empty()) [[unlikely]]
      buckets_.resize(std::size_t{1} << kBucketBits);
    const std::uint64_t tag = subject << 16;
    Bucket& bucket = buckets_[subject >> (64 - kBucketBits)];
    for (std::uint64_t& entry : bucket.entries) {
      if (entry != 0 && (entry ^ tag) > UINT16_MAX) continue;
      if (static_cast<Epoch>(entry) > epoch) return false;
      if (epoch != 0) entry = tag | epoch;
      return true;
    }
    if (epoch != 0) bucket.entries[++replaced_ % bucket.entries.size()] = tag | epoch;
    return true;
  }

 private:
  static constexpr int kBucketBits = 14;  // of 8 keys each: 1 MiB

  struct alignas(64) Bucket {
    std::array<std::uint64_t, 8> entries{};  // the empty ones last
  };

  std::vector<Bucket> buckets_;
  std::size_t replaced_ = 0;
};

}  // namespace multiplexer::core
