// A mutex that is taken for each message, and never held while waiting. It costs one atomic instruction where
// std::mutex costs two, and its holder never makes a system call for a thread that waits. Any thread.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace multiplexer::detail {

class BriefMutex {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  // Yielding lets a holder on this core finish, and one on another send a few more in peace. Sleeping lets one of a
  // lower priority run.
  [[gnu::noinline]] void wait() {
    constexpr int kYields = 64;
    for (int count = 0; held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire);) {
      if (count < kYields) {
        ++count;
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    }
  }

  std::atomic<bool> held_ = false;
};

}  // namespace multiplexer::detail
