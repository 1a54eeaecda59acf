// The state table, the machine and the controller, without a device or a broker.
#include "multiplexer/device/state_machine.h"

#include <gtest/gtest.h>

#include <future>
#include <map>

#include "multiplexer/device/controller.h"
#include "test/device/captured_log.h"

namespace multiplexer::device {
namespace {

using S = State;
using T = Transition;

// The specification, written apart from the table that it checks.
const std::map<std::pair<S, T>, S> ACCEPTED = {
    {{S::IDLE, T::INIT_DEVICE}, S::INITIALIZING_DEVICE},
    {{S::INITIALIZING_DEVICE, T::COMPLETE_INIT}, S::INITIALIZED},
    {{S::INITIALIZED, T::BIND}, S::BINDING},
    {{S::BOUND, T::CONNECT}, S::CONNECTING},
    {{S::DEVICE_READY, T::INIT_TASK}, S::INITIALIZING_TASK},
    {{S::READY, T::RUN}, S::RUNNING},
    {{S::RUNNING, T::STOP}, S::READY},
    {{S::READY, T::RESET_TASK}, S::RESETTING_TASK},
    {{S::INITIALIZED, T::RESET_DEVICE}, S::RESETTING_DEVICE},
    {{S::BOUND, T::RESET_DEVICE}, S::RESETTING_DEVICE},
    {{S::DEVICE_READY, T::RESET_DEVICE}, S::RESETTING_DEVICE},
    {{S::IDLE, T::END}, S::EXITING},
    {{S::BINDING, T::AUTO}, S::BOUND},
    {{S::CONNECTING, T::AUTO}, S::DEVICE_READY},
    {{S::INITIALIZING_TASK, T::AUTO}, S::READY},
    {{S::RESETTING_TASK, T::AUTO}, S::DEVICE_READY},
    {{S::RESETTING_DEVICE, T::AUTO}, S::IDLE},
};

// A whole life, which passes through every state but ERROR.
const std::vector<T> LIFE = {T::INIT_DEVICE, T::COMPLETE_INIT, T::BIND,         T::AUTO, T::CONNECT,
                             T::AUTO,        T::INIT_TASK,     T::AUTO,         T::RUN,  T::STOP,
                             T::RESET_TASK,  T::AUTO,          T::RESET_DEVICE, T::AUTO, T::END};

struct Outcome {
  bool accepted = false;
  std::optional<S> next;
};

// Walks a real machine to `from` and requests `transition` there.
Outcome try_transition(S from, T transition) {
  StateMachine machine;
  Outcome outcome;
  bool tried = false;
  std::size_t step = 0;
  machine.subscribe([&](S state) {
    if (tried) {
      if (outcome.accepted && !outcome.next) {
        outcome.next = state;
      }
      machine.change_state(T::ERROR_FOUND);
    } else if (state == from) {
      tried = true;
      outcome.accepted = machine.change_state(transition);
      EXPECT_EQ(machine.state(), from);
      EXPECT_EQ(machine.new_state_pending(), outcome.accepted);
      if (!outcome.accepted) {
        machine.change_state(T::ERROR_FOUND);
      }
    } else {
      machine.change_state_or_throw(from == S::ERROR ? T::ERROR_FOUND : LIFE.at(step++));
    }
  });
  EXPECT_THROW(machine.run(), ErrorStateException);
  EXPECT_TRUE(tried);
  outcome.next = from == S::ERROR ? machine.state() : outcome.next;
  return outcome;
}

class EveryPair : public ::testing::TestWithParam<std::tuple<int, int>> {};

TEST_P(EveryPair, IsAcceptedOrRefusedAsSpecified) {
  CapturedLog lines;
  const auto from = static_cast<S>(std::get<0>(GetParam()));
  const auto transition = static_cast<T>(std::get<1>(GetParam()));
  SCOPED_TRACE(std::string(name(from)) + " on " + std::string(name(transition)));
  const Outcome outcome = try_transition(from, transition);
  const auto row = ACCEPTED.find({from, transition});
  ASSERT_EQ(outcome.accepted, transition == T::ERROR_FOUND || row != ACCEPTED.end());
  EXPECT_EQ(lines.has("No transition from state"), !outcome.accepted);
  if (outcome.accepted) {
    EXPECT_EQ(outcome.next, transition == T::ERROR_FOUND ? S::ERROR : row->second);
  }
}

INSTANTIATE_TEST_SUITE_P(States, EveryPair,
                         ::testing::Combine(::testing::Range(0, static_cast<int>(S::ERROR) + 1),
                                            ::testing::Range(0, static_cast<int>(T::ERROR_FOUND) + 1)));

TEST(StateMachine, OnePendingTransitionRefusesAllOthersButErrorFound) {
  CapturedLog lines;
  StateMachine machine;
  ASSERT_TRUE(machine.change_state(T::INIT_DEVICE));
  EXPECT_FALSE(machine.change_state(T::END));
  EXPECT_THROW(machine.change_state_or_throw(T::RUN), std::logic_error);
  EXPECT_TRUE(lines.has("Transition RUN incoming, but another state transition is already ongoing."));
  EXPECT_TRUE(machine.change_state(T::ERROR_FOUND));
  EXPECT_THROW(machine.run(), ErrorStateException);
  EXPECT_EQ(lines.lines_with("--->"), std::vector<std::string>{"IDLE ---> ERROR"});
}

TEST(StateMachine, RefusalNamesStateAndTransitionWithUnderscores) {
  CapturedLog lines;
  try_transition(S::DEVICE_READY, T::RUN);
  EXPECT_TRUE(lines.has("No transition from state DEVICE_READY on transition RUN"));
}

TEST(StateMachine, ErrorFoundOvertakesATransitionThatIsBeingPrepared) {
  CapturedLog lines;
  StateMachine machine({.prepare = [&](S) { machine.change_state(T::ERROR_FOUND); }});
  machine.change_state(T::END);
  EXPECT_THROW(machine.run(), ErrorStateException);
  EXPECT_FALSE(lines.has("EXITING"));
}

TEST(StateMachine, WaitForTellsATransitionFromTheFullDuration) {
  StateMachine machine;
  EXPECT_TRUE(machine.wait_for(std::chrono::milliseconds(1)));
  auto waiter = std::async(std::launch::async, [&] { return machine.wait_for(std::chrono::hours(1)); });
  machine.change_state(T::END);
  EXPECT_FALSE(waiter.get());
  EXPECT_FALSE(machine.wait_for(std::chrono::hours(1)));
}

TEST(StateMachine, TransitionNamesParseInEverySpelling) {
  EXPECT_EQ(parse_transition("InitDevice"), T::INIT_DEVICE);
  EXPECT_EQ(parse_transition("reset-task"), T::RESET_TASK);
  EXPECT_EQ(parse_transition("ERROR_FOUND"), T::ERROR_FOUND);
  EXPECT_THROW(parse_transition("jump"), std::invalid_argument);
}

struct Controlled {
  explicit Controlled(Control control) : controller(machine, control) {}
  ~Controlled() {
    controller.shut_down();
    if (done.valid()) {
      done.wait();
    }
  }
  void start() {
    done = std::async(std::launch::async, [this] { machine.run(); });
  }
  bool reaches(S state) {
    return eventually([&] { return machine.state() == state && !machine.new_state_pending(); });
  }

  CapturedLog lines;
  StateMachine machine;
  Controller controller;
  std::future<void> done;
};

TEST(Controller, StaticGoesUpAndOnceRunningEndsDown) {
  Controlled device(Control::STATIC);
  device.start();
  ASSERT_TRUE(device.reaches(S::RUNNING));
  device.machine.change_state(T::STOP);
  device.done.get();
  EXPECT_EQ(device.lines.lines_with("--->"),
            (std::vector<std::string>{
                "IDLE ---> INITIALIZING DEVICE", "INITIALIZING DEVICE ---> INITIALIZED", "INITIALIZED ---> BINDING",
                "BINDING ---> BOUND", "BOUND ---> CONNECTING", "CONNECTING ---> DEVICE READY",
                "DEVICE READY ---> INITIALIZING TASK", "INITIALIZING TASK ---> READY", "READY ---> RUNNING",
                "RUNNING ---> READY", "READY ---> RESETTING TASK", "RESETTING TASK ---> DEVICE READY",
                "DEVICE READY ---> RESETTING DEVICE", "RESETTING DEVICE ---> IDLE", "IDLE ---> EXITING"}));
}

TEST(Controller, GuiStaysInReadyAndCanRunAgain) {
  Controlled device(Control::GUI);
  device.start();
  ASSERT_TRUE(device.reaches(S::RUNNING));
  device.machine.change_state(T::STOP);
  ASSERT_TRUE(device.reaches(S::READY));
  EXPECT_TRUE(device.machine.change_state(T::RUN));
  EXPECT_TRUE(device.reaches(S::RUNNING));
}

TEST(Controller, KeysTypedAheadWaitTheirTurn) {
  Controlled device(Control::INTERACTIVE);
  for (const char key : std::string("stdcibxjr\nbzc")) {
    device.controller.press(key);
  }
  device.start();
  ASSERT_TRUE(device.lines.gets("Current state: RUNNING"));
  EXPECT_TRUE(device.lines.has("Current state: IDLE"));
  EXPECT_EQ(device.lines.lines_with("READY ---> RUNNING").size(), 2U);
  EXPECT_EQ(device.lines.lines_with("No transition"),
            std::vector<std::string>{"No transition from state RUNNING on transition BIND"});
  EXPECT_EQ(device.lines.lines_with("is no key").size(), 1U);
}

TEST(Controller, ShutdownReachesExitingFromEveryState) {
  for (int index = 0; index < static_cast<int>(S::EXITING); ++index) {
    Controlled device(Control::NONE);
    std::size_t step = 0;
    device.machine.subscribe([&](S state) {
      if (state == static_cast<S>(index)) {
        device.controller.shut_down();
      } else if (!device.machine.shutting_down()) {
        device.machine.change_state_or_throw(LIFE.at(step++));
      }
    });
    device.machine.run();
    EXPECT_EQ(device.machine.state(), S::EXITING) << index;
    EXPECT_FALSE(device.lines.has("No transition")) << index;
  }
}

TEST(Controller, UnknownModeLogsAnErrorAndMeansStatic) {
  CapturedLog lines;
  EXPECT_EQ(parse_control("dynamic"), Control::INTERACTIVE);
  EXPECT_EQ(parse_control("external"), Control::INTERACTIVE);
  EXPECT_EQ(parse_control("static"), Control::STATIC);
  EXPECT_FALSE(lines.has("--control"));
  EXPECT_EQ(parse_control("sttic"), Control::STATIC);
  EXPECT_TRUE(lines.has("\"sttic\""));
}

}  // namespace
}  // namespace multiplexer::device
