// A thread that repeats one step, each time after the pause that the step asked for or when woken. Any thread.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "lib/thread.h"
#include "multiplexer/cluster/options.h"

namespace multiplexer::cluster {

class Ticker {
 public:
  explicit Ticker(std::function<Duration()> step) : step_(std::move(step)) {}
  ~Ticker() { stop(); }

  // Does nothing when already started or stopped.
  void start() {
    const std::lock_guard lock(mutex_);
    if (!stopped_ && !thread_.joinable()) thread_ = mx::start_thread("mx-ticker", [this] { run(); });
  }

  // The step begins once more after this call, even if it is running now.
  void wake() {
    const std::lock_guard lock(mutex_);
    woken_ = true;
    changed_.notify_one();
  }

  // Waits for a step under way. Not from the step.
  void stop() {
    std::thread thread;
    {
      const std::lock_guard lock(mutex_);
      stopped_ = true;
      thread = std::move(thread_);
      changed_.notify_one();
    }
    if (thread.joinable()) thread.join();
  }

 private:
  void run() {
    std::unique_lock lock(mutex_);
    while (!stopped_) {
      woken_ = false;
      lock.unlock();
      const Duration pause = step_();
      lock.lock();
      changed_.wait_for(lock, pause, [this] { return woken_ || stopped_; });
    }
  }

  const std::function<Duration()> step_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace multiplexer::cluster
