// The built-in controller: decides which transition comes next. It has no thread of its own; it acts on the device's
// thread when a state is entered and on the thread that gives it a key or a shutdown.
#pragma once

#include <deque>
#include <mutex>
#include <string_view>

#include "multiplexer/device/state_machine.h"

namespace multiplexer::device {

enum class Control {
  INTERACTIVE,  // up to RUNNING, then as the keys say
  STATIC,       // up to RUNNING, and down to EXITING once RUNNING ends
  GUI,          // up to RUNNING, then nothing until a shutdown
  NONE,         // nothing until a shutdown
};

// "dynamic" and "external" mean interactive. Anything unknown logs an error and means static.
Control parse_control(std::string_view text);

class Controller {
 public:
  // Made before the machine runs.
  Controller(StateMachine& machine, Control control);
  ~Controller();
  Controller(const Controller&) = delete;
  Controller& operator=(const Controller&) = delete;

  // Goes from whatever state to EXITING: STOP, RESET_TASK, RESET_DEVICE, END.
  void shut_down();

  // One key of "ibxjrstdqch". A key typed while the device is between two resting states waits its turn, except q.
  void press(char key);

  // Keys that wait at most; more are dropped with a warning.
  static constexpr std::size_t MAX_WAITING_KEYS = 256;

 private:
  enum class Goal { RUNNING, INITIALIZED, NOTHING, EXITING };

  void entered(State state);
  void step();
  void act_on(char key);

  StateMachine& machine_;
  const Control control_;
  std::mutex mutex_;
  Goal goal_;
  std::deque<char> keys_;
  std::uint64_t subscription_;
};

}  // namespace multiplexer::device
