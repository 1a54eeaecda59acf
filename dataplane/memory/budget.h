// A number of bytes that several threads draw on.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "dataplane/mpsc_queue.h"

namespace mx::dataplane {

class alignas(kCacheLineBytes) Budget {
 public:
  explicit Budget(std::int64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  void add(std::int64_t bytes) { used_bytes_.fetch_add(bytes, std::memory_order_relaxed); }
  bool exceeded() const { return used_bytes() > limit_bytes_; }
  // One thread may have told of freeing what another has not yet told of taking.
  std::int64_t used_bytes() const { return std::max<std::int64_t>(used_bytes_.load(std::memory_order_relaxed), 0); }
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

// One thread's part of a Budget, which it brings up to date seldom, so that the cache line is seldom written.
class BudgetShare {
 public:
  explicit BudgetShare(Budget& budget) : budget_(budget) {}

  // Does nothing while `own_bytes` is within `slack_bytes` of what the budget knows.
  void publish(std::int64_t own_bytes, std::int64_t slack_bytes) {
    if (std::abs(own_bytes - published_bytes_) > slack_bytes)
      budget_.add(own_bytes - std::exchange(published_bytes_, own_bytes));
  }
  // Negative once the budget is exceeded.
  std::int64_t free_bytes(std::int64_t own_bytes) const {
    return budget_.limit_bytes() - std::max<std::int64_t>(budget_.used_bytes() + own_bytes - published_bytes_, 0);
  }

 private:
  Budget& budget_;
  std::int64_t published_bytes_ = 0;
};

}  // namespace mx::dataplane
