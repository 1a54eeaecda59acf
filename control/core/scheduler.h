// What the control logic needs of threads and timers. mxd has a real one; tests step a simulated one.
#pragma once

#include <functional>

#include "dataplane/clock.h"

namespace mx::control {

using dataplane::Duration;
using dataplane::Instant;
using Task = std::function<void()>;

// A worker thread each, so that one kind of slow work does not hold up another.
enum class Lane : std::uint8_t { kSmallFilters, kLargeFilters, kFiles, kRecording };
inline constexpr std::size_t kLanes = 4;

// Control thread. Tasks that have not run when the broker ends never do.
class Scheduler {
 public:
  virtual void after(Duration delay, Task task) = 0;
  // Runs `work` on the lane, behind its earlier work, and then what it returns, if anything, on the control thread.
  virtual void offload(Lane lane, std::function<Task()> work) = 0;

  void every(Duration interval, const Task& task) {
    after(interval, [this, interval, task] {
      task();
      every(interval, task);
    });
  }

 protected:
  ~Scheduler() = default;
};

}  // namespace mx::control
