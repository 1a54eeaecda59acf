// A number of bytes that several threads draw on.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "dataplane/mpsc_queue.h"

namespace mx::dataplane {

class alignas(kCacheLineBytes) Budget {
 public:
  explicit Budget(std::int64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  void add(std::int64_t bytes) { used_bytes_.fetch_add(bytes, std::memory_order_relaxed); }
  bool exceeded() const { return used_bytes() > limit_bytes_; }
  std::int64_t used_bytes() const { return used_bytes_.load(std::memory_order_relaxed); }
  std::int64_t limit_bytes() const { return limit_bytes_; }

  // Counts `bytes` for as long as the result lives, which must not be longer than the budget does.
  std::shared_ptr<void> borrow(std::size_t bytes) {
    const auto amount = static_cast<std::int64_t>(bytes);
    add(amount);
    return {this, [amount](Budget* budget) { budget->add(-amount); }};
  }

 private:
  const std::int64_t limit_bytes_;
  std::atomic<std::int64_t> used_bytes_{0};
};

}  // namespace mx::dataplane
