// The sleep handshake: a thread is woken only when it has said that it sleeps.
#pragma once

#include <atomic>
#include <functional>

#include "dataplane/mpsc_queue.h"

namespace mx::dataplane {

// The sleeper sets the flag and then looks for work; the ringer publishes work and then looks at the flag. All four
// steps are sequentially consistent, so at least one of the two sees the other and no wake-up is lost.
class alignas(kCacheLineBytes) Doorbell {
 public:
  // Before the threads start.
  void connect(std::function<void()> wake) { wake_ = std::move(wake); }

  // After pushing to a MpscList or an MpscQueue.
  void ring() {
    if (sleeping_.load() && sleeping_.exchange(false)) wake_();
  }

  template <typename HasWork, typename Sleep>
  void sleep_unless(HasWork has_work, Sleep sleep) {
    say_sleeping(true);
    if (!has_work()) sleep();
    say_sleeping(false);
  }

  // On its own only for tests that step several threads' work on one, where a sleep cannot block.
  void say_sleeping(bool sleeping) { sleeping_.store(sleeping); }

 private:
  std::atomic<bool> sleeping_{false};
  std::function<void()> wake_;
};

}  // namespace mx::dataplane
