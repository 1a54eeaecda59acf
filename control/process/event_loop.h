// The real Scheduler: the control thread's loop, its timers and signals, and the workers.
#pragma once

#include <memory>

#include "control/core/scheduler.h"
#include "dataplane/shard/shared_state.h"

namespace mx::control {

class EventLoop final : public Scheduler {
 public:
  // Before any thread starts, so that these signals wait for run() on all of them.
  static void block_signals();

  explicit EventLoop(dataplane::SharedState& shared);
  ~EventLoop();

  void after(Duration delay, Task task) override;
  void offload(Lane lane, std::function<Task()> work) override;
  // Any thread.
  void post(Task task);

  // Until end(). `on_signal` gets SIGTERM, SIGINT and SIGHUP.
  void run(const Task& take_notices, const std::function<void(int)>& on_signal);
  void end() { ended_ = true; }
  // Drops the work that has not begun, and waits a moment for the rest. Call it before destroying what the work refers
  // to. False if some is still under way, as on a stuck disk or in a long compile: nothing may be destroyed then.
  bool stop_workers();

 private:
  struct State;

  dataplane::SharedState& shared_;
  std::unique_ptr<State> state_;
  bool ended_ = false;
};

}  // namespace mx::control
