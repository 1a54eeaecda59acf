// The polite stop: leave, end routing, let the queues out, quit. Control thread.
#pragma once

#include "control/core/context.h"

namespace mx::control {

class StopSequence {
 public:
  // `on_quit` runs when the shards have been told to quit.
  StopSequence(Context& context, Task on_quit) : context_(context), on_quit_(std::move(on_quit)) {}

  // A second call stops at once.
  void stop();

 private:
  enum class Step : std::uint8_t { kServing, kLeaving, kFinishing, kQuit };

  void go_on();
  void go_on_while_queues_move();
  bool is_quiet();
  void end_routing();
  void quit();

  Context& context_;
  const Task on_quit_;
  Step step_ = Step::kServing;
  Instant last_step_;
  Duration elapsed_{};  // without the pauses of the broker itself
  Duration last_active_{};
  std::uint64_t received_messages_ = 0;
};

}  // namespace mx::control
