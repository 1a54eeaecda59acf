// Feeds the process's signals and the terminal's keys to a controller, on a thread of its own.
#pragma once

#include <csignal>
#include <thread>

#include "multiplexer/device/controller.h"

namespace multiplexer::device {

// One at a time in a process. The signal handlers and the terminal's settings are put back at its end.
class Console {
 public:
  struct Options {
    bool catch_signals = false;
    bool read_keys = false;
  };

  Console(Controller& controller, Options options);
  ~Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

 private:
  void watch(bool read_keys);
  bool pass_on_keys();

  Controller& controller_;
  const bool catch_signals_;
  struct sigaction previous_interrupt_ {};
  struct sigaction previous_terminate_ {};
  std::atomic<bool> ending_{false};
  std::thread thread_;
};

}  // namespace multiplexer::device
