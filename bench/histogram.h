// Percentiles of any number of values in fixed memory, at most 1/256 above the true value. One thread at a time.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace mxbench {

class Histogram {
 public:
  void add(std::uint64_t value) {
    // The bucket is the value's top kPrecisionBits + 1 bits, and how far they were shifted.
    const auto shift = static_cast<unsigned>(std::bit_width(value >> (kPrecisionBits + 1)));
    ++counts_[(std::size_t{shift} << kPrecisionBits) + (value >> shift)];
    ++total_;
    max_ = std::max(max_, value);
  }

  [[nodiscard]] std::uint64_t count() const { return total_; }

  // The value that `percent` of all values do not exceed; 0 when there are none.
  [[nodiscard]] std::uint64_t percentile(double percent) const {
    const auto rank = static_cast<std::uint64_t>(std::ceil(percent * static_cast<double>(total_) / 100));
    std::uint64_t seen = 0;
    for (std::size_t bucket = 0; bucket < counts_.size(); ++bucket) {
      seen += counts_[bucket];
      if (seen >= rank) {
        return std::min(highest_in(bucket), max_);
      }
    }
    return max_;
  }

 private:
  static constexpr unsigned kPrecisionBits = 8;

  static std::uint64_t highest_in(std::size_t bucket) {
    const std::size_t shift = std::max<std::size_t>(bucket >> kPrecisionBits, 1) - 1;
    return ((bucket - (shift << kPrecisionBits) + 1) << shift) - 1;
  }

  std::vector<std::uint64_t> counts_ = std::vector<std::uint64_t>((65 - kPrecisionBits) << kPrecisionBits);
  std::uint64_t total_ = 0;
  std::uint64_t max_ = 0;
};

}  // namespace mxbench
