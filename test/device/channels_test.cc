// A device's channels, through a real broker.
#include <set>

#include "test/device/scripted_device.h"

namespace multiplexer::device {
namespace {

using ChannelsTest = WithBroker;
using testing::FakePeer;
using testing::TestClient;

constexpr const char* JOBS_IN = "name=in,method=bind,type=300";
constexpr const char* JOBS_OUT = "name=out,method=connect,type=300";

std::vector<std::string> numbers_below(int count) {
  std::vector<std::string> texts;
  for (int number = 0; number < count; ++number) {
    texts.push_back(std::to_string(number));
  }
  return texts;
}

TEST_F(ChannelsTest, RulesRouteToADeviceOnlyWhileItIsRunning) {
  TestClient producer(cluster, PRODUCER);
  std::vector<std::string> got;
  ScriptedDevice device(stage(WORKER, JOBS_IN), Control::NONE);
  device.on_data("in", [&](const MultiplexerMessage& message) { return got.push_back(message.message()), true; });
  device.start();
  for (const char key : std::string("ibxj")) {
    device.controller.press(key);
  }
  ASSERT_TRUE(device.reaches(State::READY));
  for (const std::string round : {"1", "2"}) {
    producer.send("while ready", JOB);
    settle(producer);
    device.change_state(Transition::RUN);
    ASSERT_TRUE(device.reaches(State::RUNNING));
    producer.send(round, JOB);
    settle(producer);
    ASSERT_TRUE(device.stops());
  }
  EXPECT_EQ(got, (std::vector<std::string>{"1", "2"}));
  EXPECT_EQ(producer.count(), 2U);  // the reports
  EXPECT_EQ(std::count(device.calls.begin(), device.calls.end(), "run"), 0);
}

class WaysToWork : public WithBroker, public ::testing::WithParamInterface<std::string> {};

// The device sleeps in pre_run() until STOP, so its whole backlog is still to do then. It fits the broker's queue.
TEST_P(WaysToWork, HandleAndPassOnAllThatWasRoutedBeforeStop) {
  constexpr int COUNT = 500;
  TestClient producer(cluster, PRODUCER);
  FakePeer collector(cluster, COLLECTOR);
  ScriptedDevice device(
      stage(WORKER, "name=in,method=bind,type=300,capacity=4;name=out,method=connect,type=301,capacity=2"));
  const auto pass_on = [&](const MultiplexerMessage& message) {
    return device.send("out", message.message()) == Transfer::OK;
  };
  const auto step = [&] {
    MessagePtr message;
    return device.receive("in", message) == Transfer::OK && pass_on(*message);
  };
  if (GetParam() == "on_data") {
    device.hooks["pre_run"] = [&] { device.machine().wait_for_transition(); };
    device.on_data("in", pass_on);
  } else if (GetParam() == "conditional_run") {
    device.step = [&] { return device.machine().wait_for_transition(), step(); };
  } else {
    device.hooks["run"] = [&] {
      for (device.machine().wait_for_transition(); step();) {
      }
    };
  }
  ASSERT_TRUE(device.starts());
  for (const std::string& number : numbers_below(COUNT)) {
    producer.send(number, JOB);
  }
  settle(producer);
  ASSERT_TRUE(device.stops());
  settle(collector);
  EXPECT_EQ(collector.payloads(), numbers_below(COUNT));
  EXPECT_EQ(device.counters("in").messages, COUNT);
  device.end();
}

INSTANTIATE_TEST_SUITE_P(Devices, WaysToWork, ::testing::Values("on_data", "conditional_run", "run"));

TEST_F(ChannelsTest, TransitionsInterruptABlockedReceive) {
  for (const Transition transition : {Transition::STOP, Transition::ERROR_FOUND}) {
    std::promise<Transfer> result;
    std::atomic<bool> timed_out = false;
    ScriptedDevice device(stage(WORKER, JOBS_IN));
    device.hooks["run"] = [&] {
      MessagePtr message;
      timed_out = device.receive("in", message, 0.01) == Transfer::TIMED_OUT;
      result.set_value(device.receive("in", message));
    };
    ASSERT_TRUE(device.starts());
    ASSERT_TRUE(eventually([&] { return timed_out.load(); }));
    device.change_state(transition);
    EXPECT_EQ(result.get_future().get(), Transfer::INTERRUPTED);
  }
}

TEST_F(ChannelsTest, StopInterruptsABlockedSendAndWhatWasAcceptedStillArrives) {
  FakePeer worker(cluster, WORKER);
  std::atomic<std::size_t> accepted = 0;
  std::atomic<bool> blocked = false;
  std::promise<Transfer> result;
  ScriptedDevice device(stage(PRODUCER, std::string(JOBS_OUT) + ",capacity=4"));
  device.hooks["run"] = [&] {
    const std::string payload(256 * 1024, 'x');
    cluster.freeze(0);
    Transfer last = Transfer::OK;
    while (last != Transfer::INTERRUPTED) {
      last = device.send("out", payload, blocked ? -1 : 0.2);
      accepted += last == Transfer::OK ? 1 : 0;
      blocked = blocked || last == Transfer::TIMED_OUT;
    }
    result.set_value(last);
  };
  ASSERT_TRUE(device.starts());
  ASSERT_TRUE(eventually([&] { return blocked.load(); }));
  device.change_state(Transition::STOP);
  EXPECT_EQ(result.get_future().get(), Transfer::INTERRUPTED);
  EXPECT_EQ(device.state(), State::RUNNING);
  cluster.thaw(0);
  ASSERT_TRUE(device.reaches(State::READY));
  settle(worker);
  EXPECT_EQ(worker.count(), accepted);
}

TEST_F(ChannelsTest, DeviceThatTakesNothingHoldsUpItsSenderInsteadOfGrowing) {
  constexpr std::size_t FAR_BEYOND_ALL_BUFFERS = 2000;
  ScriptedDevice stuck(stage(WORKER, std::string(JOBS_IN) + ",capacityBytes=1000000"));
  stuck.idle_in_run();
  ASSERT_TRUE(stuck.starts());
  ScriptedDevice source(stage(PRODUCER, std::string(JOBS_OUT) + ",capacity=4"));
  std::promise<std::size_t> accepted;
  source.hooks["run"] = [&] {
    std::size_t count = 0;
    while (count < FAR_BEYOND_ALL_BUFFERS && source.send("out", std::string(256 * 1024, 'x'), 0.5) == Transfer::OK) {
      ++count;
    }
    accepted.set_value(count);
  };
  source.start();
  EXPECT_LT(accepted.get_future().get(), FAR_BEYOND_ALL_BUFFERS);
  EXPECT_TRUE(lines.has("in: full, and nothing taken from it yet"));
  stuck.end();
}

TEST_F(ChannelsTest, KeysChooseTheChannelAndTheBrokerKeepsTheOthersAway) {
  TestClient producer(cluster, PRODUCER);
  std::vector<std::string> got;
  ScriptedDevice device(stage(WORKER,
                              "name=a,method=bind,type=300,key=a.1,key=a2;name=b,method=bind,type=300,key=b;"
                              "name=news,method=bind,type=302"));
  for (const std::string name : {"a", "b", "news"}) {
    device.on_data(name, [&got, name](const MultiplexerMessage& message) {
      return got.push_back(name + ":" + message.message()), true;
    });
  }
  ASSERT_TRUE(device.starts());
  ScriptedDevice keyed(stage(PRODUCER, std::string(JOBS_OUT) + ",key=b"));
  keyed.hooks["run"] = [&] {
    EXPECT_EQ(keyed.send("out", "default"), Transfer::OK);
    for (const char* key : {"a.1", "ax1", "a2"}) {
      EXPECT_EQ(keyed.send_with_key("out", key, key), Transfer::OK);
    }
    EXPECT_THROW(static_cast<void>(keyed.send_with_key("out", std::string(257, 'k'), "")), std::invalid_argument);
  };
  keyed.start();
  ASSERT_TRUE(eventually([&] { return lines.has("RUNNING ---> READY"); }));
  EXPECT_EQ(keyed.counters("out").lost, 1U);
  producer.send("keyless", JOB);
  producer.send("today", NEWS);
  settle(producer);
  ASSERT_TRUE(device.stops());
  EXPECT_EQ(got, (std::vector<std::string>{"b:default", "a:a.1", "a:a2", "a:keyless", "news:today"}));
  keyed.end();
  EXPECT_TRUE(lines.has("out: 1 of 4 messages were lost"));
}

TEST_F(ChannelsTest, WhatADeviceLeavesWaitsForTheNextRunAndIsReportedAtReset) {
  TestClient producer(cluster, PRODUCER);
  std::promise<void> all_sent;
  std::vector<std::string> got;
  ScriptedDevice device(stage(WORKER, JOBS_IN));
  device.hooks["pre_run"] = [go = all_sent.get_future().share()] { go.wait(); };
  device.on_data("in", [&](const MultiplexerMessage& message) { return got.push_back(message.message()), false; });
  ASSERT_TRUE(device.starts());
  for (const std::string& number : numbers_below(3)) {
    producer.send(number, JOB);
  }
  producer.send("unbound", NEWS);
  settle(producer);
  all_sent.set_value();
  ASSERT_TRUE(device.reaches(State::READY));
  EXPECT_TRUE(lines.has("in: 2 messages were not taken"));
  device.change_state(Transition::RUN);
  ASSERT_TRUE(lines.gets("in: 1 messages were not taken"));
  device.end();
  EXPECT_EQ(got, numbers_below(2));
  EXPECT_TRUE(lines.has("in: 1 messages were never taken"));
  EXPECT_TRUE(lines.has("1 messages that no bind channel takes"));
}

TEST_F(ChannelsTest, ReceiveTimeoutOfADataCallbackStopsTheDevice) {
  ScriptedDevice device(stage(WORKER, std::string(JOBS_IN) + ",timeout=0.02"), Control::STATIC);
  device.on_data("in", [](const MultiplexerMessage&) { return true; });
  device.run_state_machine();
  EXPECT_TRUE(lines.has("no message came for 0.02 s"));
}

TEST_F(ChannelsTest, ConnectWaitsForAnAddressAndThenForItsBroker) {
  cluster.stop(0);
  static std::atomic<int> attempts;
  attempts = 0;
  struct Counting : ScriptedDevice {
    using ScriptedDevice::ScriptedDevice;
    ClientOptions client_options() override {
      return {.resolver = [](const std::string&) { return ++attempts, std::vector<std::string>{"127.0.0.1"}; }};
    }
  } device({{"peer-type", "201"}, {"channel-config", JOBS_IN}});
  device.idle_in_run();
  device.start();
  ASSERT_TRUE(lines.gets("channel in has no address"));
  device.properties().set("chans.in.address", "localhost:" + std::to_string(cluster.address().second));
  ASSERT_TRUE(eventually([] { return attempts >= 3; }));
  EXPECT_EQ(device.state(), State::CONNECTING);
  cluster.start(0);
  EXPECT_TRUE(device.reaches(State::RUNNING));
  device.end();
}

TEST_F(ChannelsTest, InitTimeoutEndsInErrorAndNamesTheChannelAndBroker) {
  cluster.stop(0);
  ScriptedDevice device(stage(PRODUCER, JOBS_OUT, {{"init-timeout", "0.2"}}));
  try {
    device.run_state_machine();
    FAIL();
  } catch (const std::runtime_error& error) {
    EXPECT_NE(std::string(error.what()).find("out has no broker at " + cluster.endpoint()), std::string::npos);
  }
  EXPECT_EQ(device.calls.back(), "bind");
}

TEST_F(ChannelsTest, ShutdownDoesNotWaitForConnect) {
  cluster.stop(0);
  ScriptedDevice device(stage(PRODUCER, JOBS_OUT, {{"init-timeout", "-1"}}));
  device.start();
  ASSERT_TRUE(device.reaches(State::CONNECTING));
  device.end();
  EXPECT_EQ(device.calls, (std::vector<std::string>{"init", "bind", "reset"}));
}

TEST_F(ChannelsTest, StopGivesUpOnAMissingBrokerAndSaysWhatIsLost) {
  ScriptedDevice device(stage(PRODUCER, std::string(JOBS_OUT) + ",confirm=1", {{"stop-timeout", "0.1"}}),
                        Control::STATIC);
  device.hooks["run"] = [&] {
    cluster.kill(0);
    EXPECT_EQ(device.send("out", "x"), Transfer::OK);
  };
  device.run_state_machine();
  EXPECT_TRUE(lines.has("out: 1 of 1 messages were lost"));
}

TEST_F(ChannelsTest, WaitForReceiverHoldsBackTheWorkUntilOneIsRunning) {
  ScriptedDevice source(stage(PRODUCER, std::string(JOBS_OUT) + ",waitForReceiver=1"), Control::STATIC);
  source.hooks["run"] = [&] { EXPECT_EQ(source.send("out", "first"), Transfer::OK); };
  source.start();
  ASSERT_TRUE(lines.gets("out: waiting for a receiver"));
  std::string got;
  ScriptedDevice sink(stage(WORKER, JOBS_IN), Control::STATIC);
  sink.on_data("in", [&](const MultiplexerMessage& message) { return got = message.message(), false; });
  sink.run_state_machine();
  EXPECT_EQ(got, "first");
  source.done.get();
}

TEST_F(ChannelsTest, ConfirmedChannelOutlivesAReceiverThatFails) {
  constexpr int COUNT = 50;
  std::set<std::string> got;
  ScriptedDevice source(stage(PRODUCER, std::string(JOBS_OUT) + ",confirm=1,batch=1"), Control::STATIC);
  source.hooks["run"] = [&] {
    for (const std::string& number : numbers_below(COUNT)) {
      EXPECT_EQ(source.send("out", number), Transfer::OK);
    }
  };
  source.start();
  ScriptedDevice failing(stage(WORKER, JOBS_IN));
  failing.on_data("in", [&](const MultiplexerMessage& message) {
    return got.size() < 10 ? got.insert(message.message()), true : throw std::domain_error("broken");
  });
  EXPECT_THROW(failing.run_state_machine(), std::domain_error);
  ScriptedDevice sound(stage(WORKER, JOBS_IN));
  sound.on_data("in", [&](const MultiplexerMessage& message) { return got.insert(message.message()), true; });
  sound.start();
  source.done.get();
  sound.end();
  EXPECT_EQ(got.size(), COUNT);
  EXPECT_FALSE(lines.has("were lost"));
}

TEST_F(ChannelsTest, RunningDeviceIsRoutedToAgainAfterABrokerRestart) {
  std::atomic<bool> got = false;
  ScriptedDevice device(stage(WORKER, JOBS_IN));
  device.on_data("in", [&](const MultiplexerMessage&) { return got = true; });
  ASSERT_TRUE(device.starts());
  cluster.restart(0);
  ASSERT_TRUE(cluster.wait_for_peers(WORKER, 1));
  TestClient(cluster, PRODUCER).send("again", JOB);
  EXPECT_TRUE(eventually([&] { return got.load(); }));
}

TEST_F(ChannelsTest, BrokerThatDiesWithUnconfirmedMessagesIsReported) {
  ScriptedDevice device(stage(PRODUCER, JOBS_OUT, {{"stop-timeout", "0.1"}}), Control::STATIC);
  device.hooks["run"] = [&] {
    cluster.freeze(0);
    EXPECT_EQ(device.send("out", "x"), Transfer::OK);
    cluster.kill(0);
    EXPECT_TRUE(lines.gets("out: a broker is gone"));
  };
  device.run_state_machine();
}

TEST_F(ChannelsTest, RollingRestartOfTwoBrokersLosesNothing) {
  testing::Cluster pair(RULES, 2);
  const Properties::Values both{{"multiplexer", pair.endpoint(0) + ";" + pair.endpoint(1)}};
  std::atomic<std::uint64_t> received = 0;
  ScriptedDevice sink(stage(WORKER, JOBS_IN, both));
  sink.on_data("in", [&](const MultiplexerMessage&) { return ++received > 0; });
  ASSERT_TRUE(sink.starts());
  ASSERT_TRUE(pair.wait_for_peers(WORKER, 1));
  ScriptedDevice source(stage(PRODUCER, JOBS_OUT, both));
  source.properties().set("rate", "2000");
  source.step = [&] { return source.send("out", "x") == Transfer::OK; };
  ASSERT_TRUE(source.starts());
  for (const std::size_t broker : {0, 1}) {
    ASSERT_TRUE(pair.wait_for_peers(PRODUCER, 1));
    pair.restart(broker);
    ASSERT_TRUE(pair.wait_for_peers(WORKER, 1));
    ASSERT_TRUE(eventually([&, before = received.load()] { return received > before + 100; }));
  }
  ASSERT_TRUE(source.stops());
  ASSERT_TRUE(sink.stops());
  EXPECT_EQ(received, source.counters("out").messages);
}

TEST_F(ChannelsTest, OnlyChannelsWithRateLoggingLogTheirRate) {
  ScriptedDevice device(stage(WORKER, std::string(JOBS_IN) + ",rateLogging=0.01;" + JOBS_OUT + ",rateLogging=0"));
  device.idle_in_run();
  ASSERT_TRUE(device.starts());
  ASSERT_TRUE(eventually([&] { return lines.lines_with("in: received 0 msg/s").size() >= 3; }));
  EXPECT_FALSE(lines.has("out: sent"));
}

}  // namespace
}  // namespace multiplexer::device
