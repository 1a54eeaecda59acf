// A number with one writer, which any thread may read.
#pragma once

#include <atomic>
#include <cstdint>

namespace mx::dataplane {

class Counter {
 public:
  // A plain load and store: with one writer there is no need for a locked instruction.
  void add(std::uint64_t amount = 1) { set(get() + amount); }
  void subtract(std::uint64_t amount = 1) { set(get() - amount); }
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

}  // namespace mx::dataplane
