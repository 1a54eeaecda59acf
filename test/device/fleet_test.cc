// Remote control of devices through a real broker.
#include "multiplexer/device/fleet.h"

#include "test/device/scripted_device.h"

namespace multiplexer::device {
namespace {

class FleetTest : public WithBroker {
 protected:
  static constexpr double PATIENCE = 60;

  void SetUp() override {
    for (ScriptedDevice* device : {&first, &second}) {
      device->idle_in_run();
    }
    ASSERT_EQ(fleet.client().connect_all(cluster.addresses(), PATIENCE), 1U);
  }
  std::vector<DeviceReport> start_both() {
    first.start();
    second.start();
    return fleet.list(PATIENCE, {"first", "second"});
  }
  bool walk(std::vector<DeviceReport>& devices, std::initializer_list<Transition> transitions) {
    return std::all_of(transitions.begin(), transitions.end(),
                       [&](Transition transition) { return fleet.request(devices, transition, {}, PATIENCE); });
  }

  ScriptedDevice first{stage(WORKER, "name=in,method=bind,type=300", {{"id", "first"}}), Control::NONE};
  ScriptedDevice second{stage(PRODUCER, "", {{"id", "second"}}), Control::NONE};
  Fleet fleet;
};

TEST_F(FleetTest, DrivesDevicesTogetherFromIdleToExiting) {
  std::vector<DeviceReport> devices = start_both();
  ASSERT_EQ(devices.size(), 2U);
  EXPECT_EQ(devices[0].id, "first");
  EXPECT_EQ(devices[0].pid, getpid());
  using enum Transition;
  ASSERT_TRUE(walk(devices, {INIT_DEVICE, COMPLETE_INIT, BIND}));
  EXPECT_EQ(devices[0].state, State::BOUND);
  ASSERT_TRUE(walk(devices, {CONNECT, INIT_TASK, RUN}));
  EXPECT_EQ(second.state(), State::RUNNING);
  ASSERT_TRUE(walk(devices, {STOP, RESET_TASK, RESET_DEVICE, END}));
  EXPECT_EQ(devices[1].state, State::EXITING);
  first.done.get();
  second.done.get();
  ASSERT_TRUE(cluster.wait_for_peers(DEFAULT_CONTROL_PEER_TYPE, 1));
  EXPECT_FALSE(walk(devices, {INIT_DEVICE}));
  EXPECT_EQ(devices[0].error, "the device is no longer connected");
}

TEST_F(FleetTest, EachDeviceGivesItsOwnRefusalOrFailure) {
  second.hooks["init"] = [] { throw std::domain_error("broken"); };
  std::vector<DeviceReport> devices = start_both();
  EXPECT_FALSE(walk(devices, {Transition::RUN}));
  EXPECT_EQ(devices.at(0).error, "No transition from state IDLE on transition RUN");
  EXPECT_FALSE(walk(devices, {Transition::AUTO}));
  EXPECT_FALSE(walk(devices, {Transition::INIT_DEVICE, Transition::COMPLETE_INIT}));
  EXPECT_EQ(devices.at(0).error, "");
  EXPECT_EQ(devices.at(0).state, State::INITIALIZED);
  EXPECT_EQ(devices.at(1).state, State::ERROR);
}

TEST_F(FleetTest, PropertiesReconfigureADevice) {
  start_both();
  std::vector<DeviceReport> devices = fleet.list(PATIENCE, {"second"});
  ASSERT_EQ(devices.size(), 1U);
  ASSERT_TRUE(fleet.request(devices, Transition::INIT_DEVICE, {{"channel-config", "name=out,method=connect,type=301"}},
                            PATIENCE));
  ASSERT_TRUE(walk(devices, {Transition::COMPLETE_INIT}));
  EXPECT_EQ(second.counters("out").messages, 0U);
  EXPECT_EQ(first.state(), State::IDLE);
}

}  // namespace
}  // namespace multiplexer::device
