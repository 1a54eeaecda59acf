// Keeps all other threads away from a device while one resets it, at the cost of one load for each poll. Any thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace mx::dataplane::dpdk {

// A thread may stay inside for as long as it likes, if it looks at is_open() now and then and leaves when that is
// false.
class DeviceGate {
 public:
  bool is_open() const { return open_.load(std::memory_order_relaxed); }

  bool try_enter() {
    const std::lock_guard lock(mutex_);
    if (is_open()) ++inside_;
    return is_open();
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    --inside_;
    left_.notify_all();
  }

  // Returns whether all have left, which is so unless `stop` was requested first.
  bool close(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    open_ = false;
    return left_.wait(lock, stop, [this] { return inside_ == 0; });
  }

  void open() {
    const std::lock_guard lock(mutex_);
    open_ = true;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any left_;
  std::atomic<bool> open_{true};
  unsigned inside_ = 0;
};

}  // namespace mx::dataplane::dpdk
