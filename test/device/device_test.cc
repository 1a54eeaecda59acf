// A device's hooks, errors and pacing, without channels.
#include "client/libraries/device/pacing.h"
#include "multiplexer/log_summary.h"
#include "test/device/scripted_device.h"

namespace multiplexer::device {
namespace {

const std::vector<std::string> HOOKS = {"init", "bind",     "connect",    "init_task", "pre_run", "conditional_run",
                                        "run",  "post_run", "reset_task", "reset"};

TEST(Device, CallsEachHookOnceInOrderAndInItsState) {
  CapturedLog lines;
  ScriptedDevice device({}, Control::STATIC);
  std::vector<State> states;
  for (const std::string& hook : HOOKS) {
    device.hooks[hook] = [&] { states.push_back(device.state()); };
  }
  device.run_state_machine();
  EXPECT_EQ(device.calls, HOOKS);
  EXPECT_EQ(states, (std::vector<State>{State::INITIALIZING_DEVICE, State::BINDING, State::CONNECTING,
                                        State::INITIALIZING_TASK, State::RUNNING, State::RUNNING, State::RUNNING,
                                        State::RUNNING, State::RESETTING_TASK, State::RESETTING_DEVICE}));
  EXPECT_THROW(device.run_state_machine(), std::logic_error);
}

TEST(Device, ExceptionInAnyHookIsRethrownFromErrorAndNoLaterHookRuns) {
  CapturedLog lines;
  for (const std::string& hook : HOOKS) {
    ScriptedDevice device({}, Control::STATIC);
    device.hooks[hook] = [] { throw std::domain_error("broken"); };
    EXPECT_THROW(device.run_state_machine(), std::domain_error) << hook;
    EXPECT_EQ(device.state(), State::ERROR);
    EXPECT_EQ(device.calls.back(), hook);
    EXPECT_TRUE(device.new_state_pending());
    EXPECT_FALSE(device.wait_for(std::chrono::hours(1)));
  }
}

TEST(Device, ErrorFoundInAnyHookEndsInErrorWithExitStatusOne) {
  for (const std::string& hook : HOOKS) {
    CapturedLog lines;
    ScriptedDevice device({}, Control::NONE);
    device.hooks[hook] = [&] { device.change_state_or_throw(Transition::ERROR_FOUND); };
    const std::array arguments{"device", "--control", "static", "--catch-signals", "0"};
    EXPECT_EQ(run_device(device, arguments.size(), arguments.data()), 1) << hook;
    EXPECT_TRUE(lines.has("Uncaught exception reached the top of main: Device transitioned to error state"));
    EXPECT_EQ(std::count(device.calls.begin(), device.calls.end(), "reset"), hook == "reset" ? 1 : 0);
  }
}

TEST(Device, InitWaitsForCompleteInitAndSeesWhatWasSetMeanwhile) {
  CapturedLog lines;
  ScriptedDevice device({}, Control::NONE);
  std::string seen;
  device.hooks["init"] = [&] { seen = device.id(); };
  device.start();
  device.change_state(Transition::INIT_DEVICE);
  ASSERT_TRUE(device.reaches(State::INITIALIZING_DEVICE));
  device.properties().set("id", "late");
  device.change_state(Transition::COMPLETE_INIT);
  ASSERT_TRUE(device.reaches(State::INITIALIZED));
  EXPECT_EQ(seen, "late");
}

TEST(Device, ConditionalRunRepeatsUntilFalseAndThenRunIsCalledOnce) {
  CapturedLog lines;
  ScriptedDevice device({}, Control::STATIC);
  int steps = 0;
  device.step = [&] { return ++steps < 5; };
  device.hooks["run"] = [&] { EXPECT_EQ(steps, 5); };
  device.hooks["post_run"] = [&] {
    EXPECT_TRUE(device.new_state_pending());
    EXPECT_FALSE(device.wait_for(std::chrono::hours(1)));
  };
  device.run_state_machine();
  EXPECT_EQ(std::count(device.calls.begin(), device.calls.end(), "run"), 1);
}

TEST(Device, RateHoldsBackTheNextCall) {
  CapturedLog lines;
  ScriptedDevice device({{"rate", "50"}}, Control::STATIC);
  std::vector<std::chrono::steady_clock::time_point> times;
  device.hooks["pre_run"] = [&] { times.push_back(std::chrono::steady_clock::now()); };
  device.step = [&] { return times.push_back(std::chrono::steady_clock::now()), times.size() < 4; };
  device.run_state_machine();
  EXPECT_GE(times.at(3) - times.at(0), std::chrono::milliseconds(39));  // two periods before the third call
}

TEST(Device, StopCutsTheRatesWaitShort) {
  CapturedLog lines;
  std::atomic<int> steps = 0;
  ScriptedDevice device(Properties::Values{{"rate", "0.002"}});
  device.step = [&] { return ++steps > 0; };
  ASSERT_TRUE(device.starts());
  ASSERT_TRUE(eventually([&] { return steps > 0; }));
  ASSERT_TRUE(device.stops());
  EXPECT_EQ(steps, 1);
}

TEST(DeviceLog, TheSinkGetsTheSdksWarningsAndTheSdksHandlerGetsADevicesLines) {
  std::vector<std::pair<Severity, std::string>> sunk;
  set_log_sink([&](Severity severity, std::string_view text) { sunk.emplace_back(severity, text); });
  log(Severity::STATE, "two\nlines");
  log_line(LogLevel::kInfo, "chatter");
  log_line(LogLevel::kWarning, "the SDK's");
  EXPECT_EQ(sunk, (decltype(sunk){{Severity::STATE, "two\\nlines"}, {Severity::WARNING, "the SDK's"}}));

  static std::pair<LogLevel, std::string> handled;
  set_log_handler([](LogLevel level, std::string_view text) { handled = {level, std::string(text)}; });
  log(Severity::ERROR, "a device's");
  set_log_sink({});
  EXPECT_EQ(handled, (decltype(handled){LogLevel::kError, "a device's"}));
}

TEST(Device, NegativeRateAndUnknownChannelNameTheirCause) {
  CapturedLog lines;
  EXPECT_THROW(ScriptedDevice({{"rate", "-1"}}, Control::STATIC).run_state_machine(), std::invalid_argument);
  ScriptedDevice device({}, Control::STATIC);
  device.hooks["run"] = [&] { static_cast<void>(device.send("nowhere", "x")); };
  const std::array arguments{"device", "--control", "none", "--catch-signals", "0"};
  EXPECT_EQ(run_device(device, arguments.size(), arguments.data()), 1);
  EXPECT_TRUE(lines.has("no channel \"nowhere\" with method=connect"));
}

TEST(Device, ClientBoundIsRefusedSinceChannelsHaveTheirOwn) {
  struct Bounded : ScriptedDevice {
    using ScriptedDevice::ScriptedDevice;
    ClientOptions client_options() override { return {.max_held_bytes = 1}; }
  };
  CapturedLog lines;
  EXPECT_THROW(Bounded({}, Control::STATIC).run_state_machine(), std::invalid_argument);
}

TEST(Pacing, CallsKeepToTheScheduleAndAStallCausesNoLongBurst) {
  using std::chrono::milliseconds;
  const flow::Clock::time_point start;
  RateLimiter limiter(10, start);
  EXPECT_NEAR(limiter.pause_after_call(start + milliseconds(30)).count(), 0.07, 1e-9);
  EXPECT_NEAR(limiter.pause_after_call(start + milliseconds(105)).count(), 0.095, 1e-9);
  EXPECT_EQ(limiter.pause_after_call(start + milliseconds(5000)).count(), 0);
  EXPECT_NEAR(limiter.pause_after_call(start + milliseconds(5000)).count(), 0.09, 1e-9);
}

TEST(Pacing, RateLineIsTheDifferenceOverTheInterval) {
  EXPECT_EQ(describe_rate("in", true, {10, 1000, 0}, {210, 3'001'000, 0}, Seconds(2)),
            "in: received 100 msg/s (1.500 MB/s)");
  EXPECT_EQ(describe_rate("out", false, {0, 0, 1}, {5, 0, 4}, Seconds(1)), "out: sent 5 msg/s (0.000 MB/s), 3 lost");
}

}  // namespace
}  // namespace multiplexer::device
