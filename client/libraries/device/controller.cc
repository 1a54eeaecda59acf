// Steers the state machine towards a goal, one transition at a time. Runs on its callers' threads.
#include "multiplexer/device/controller.h"

#include <fmt/format.h>

#include <cctype>

#include "multiplexer/device/log.h"

namespace multiplexer::device {
namespace {

constexpr std::string_view KEY_HELP =
    "Keys: [i] init device, [b] bind, [x] connect, [j] init task, [r] run, [s] stop, [t] reset task, "
    "[d] reset device, [c] current state, [h] help, [q] quit";

// The key at each place asks for the transition at that place.
constexpr std::string_view TRANSITION_KEYS = "ibxjrstd";
constexpr std::array KEY_TRANSITIONS{Transition::INIT_DEVICE, Transition::BIND,        Transition::CONNECT,
                                     Transition::INIT_TASK,   Transition::RUN,         Transition::STOP,
                                     Transition::RESET_TASK,  Transition::RESET_DEVICE};

// No state accepts two transitions of one list.
constexpr std::array WAY_UP{Transition::INIT_DEVICE, Transition::COMPLETE_INIT, Transition::BIND,
                            Transition::CONNECT,     Transition::INIT_TASK,     Transition::RUN};
constexpr std::array WAY_DOWN{Transition::COMPLETE_INIT, Transition::STOP, Transition::RESET_TASK,
                              Transition::RESET_DEVICE, Transition::END};

template <typename Way>
void follow(StateMachine& machine, const Way& way) {
  const State state = machine.state();
  for (const Transition transition : way) {
    if (machine.change_state_from(state, transition)) {
      return;
    }
  }
}

}  // namespace

Control parse_control(std::string_view text) {
  if (text == "interactive" || text == "dynamic" || text == "external") {
    return Control::INTERACTIVE;
  }
  if (text == "gui") {
    return Control::GUI;
  }
  if (text == "none") {
    return Control::NONE;
  }
  if (text != "static") {
    log(Severity::ERROR, fmt::format("--control is interactive, static, gui or none, not {:?}; using static", text));
  }
  return Control::STATIC;
}

Controller::Controller(StateMachine& machine, Control control)
    : machine_(machine),
      control_(control),
      goal_(control == Control::NONE ? Goal::NOTHING : Goal::RUNNING),
      subscription_(machine.subscribe([this](State state) { entered(state); })) {}

Controller::~Controller() { machine_.unsubscribe(subscription_); }

void Controller::shut_down() {
  machine_.announce_shutdown();
  const std::lock_guard lock(mutex_);
  goal_ = Goal::EXITING;
  step();
}

void Controller::press(char key) {
  if (key == 'q') {
    shut_down();
    return;
  }
  const std::lock_guard lock(mutex_);
  if (keys_.size() >= MAX_WAITING_KEYS) {
    log(Severity::WARNING, fmt::format("{} keys are waiting already; this one is dropped", MAX_WAITING_KEYS));
    return;
  }
  keys_.push_back(key);
  step();
}

void Controller::entered(State state) {
  const std::lock_guard lock(mutex_);
  if (goal_ == Goal::RUNNING && state == State::RUNNING) {
    goal_ = Goal::NOTHING;
    if (control_ == Control::INTERACTIVE) {
      log(Severity::INFO, KEY_HELP);
    }
  } else if (goal_ == Goal::INITIALIZED && state == State::INITIALIZED) {
    goal_ = Goal::NOTHING;
  } else if (goal_ == Goal::NOTHING && control_ == Control::STATIC && state == State::READY) {
    goal_ = Goal::EXITING;
  }
  step();
}

// A step that finds a transition pending does nothing: the state that it leads to brings the next step.
void Controller::step() {
  while (goal_ == Goal::NOTHING && !keys_.empty() && !machine_.new_state_pending() && !is_transient(machine_.state())) {
    const char key = keys_.front();
    keys_.pop_front();
    act_on(key);
  }
  if (goal_ == Goal::RUNNING) {
    follow(machine_, WAY_UP);
  } else if (goal_ == Goal::INITIALIZED) {
    machine_.change_state_from(State::INITIALIZING_DEVICE, Transition::COMPLETE_INIT);
  } else if (goal_ == Goal::EXITING) {
    follow(machine_, WAY_DOWN);
  }
}

void Controller::act_on(char key) {
  if (const std::size_t place = TRANSITION_KEYS.find(key); place != std::string_view::npos) {
    if (machine_.change_state(KEY_TRANSITIONS.at(place)) && key == 'i') {
      goal_ = Goal::INITIALIZED;
    }
  } else if (key == 'c') {
    log(Severity::INFO, fmt::format("Current state: {}", name(machine_.state())));
  } else if (key == 'h') {
    log(Severity::INFO, KEY_HELP);
  } else if (std::isspace(static_cast<unsigned char>(key)) == 0) {
    log(Severity::INFO, fmt::format("{:?} is no key; h lists them", std::string_view(&key, 1)));
  }
}

}  // namespace multiplexer::device
