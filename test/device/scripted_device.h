// A device whose hooks a test gives as functions, running on a thread of its own under a controller.
#pragma once

#include <gtest/gtest.h>

#include <future>
#include <map>

#include "multiplexer/device/controller.h"
#include "multiplexer/device/device.h"
#include "multiplexer/testing/test_client.h"
#include "test/device/captured_log.h"

namespace multiplexer::device {

class ScriptedDevice : public Device {
 public:
  explicit ScriptedDevice(const Properties::Values& values = {}, Control control = Control::GUI)
      : controller(machine(), control) {
    for (const auto& [key, value] : values) {
      properties().set(key, value);
    }
  }
  ~ScriptedDevice() override {
    if (done.valid()) {
      change_state(Transition::ERROR_FOUND);
      done.wait();
    }
  }

  void start() {
    done = std::async(std::launch::async, [this] { run_state_machine(); });
  }
  [[nodiscard]] bool reaches(State expected) {
    return eventually([&] { return state() == expected || state() == State::ERROR; }) && state() == expected;
  }
  [[nodiscard]] bool starts() {
    start();
    return reaches(State::RUNNING);
  }
  [[nodiscard]] bool stops() { return change_state(Transition::STOP) && reaches(State::READY); }
  void end() {
    controller.shut_down();
    done.get();
  }
  // Makes RUNNING last until a transition.
  void idle_in_run() {
    hooks["run"] = [this] { machine().wait_for_transition(); };
  }

  using Device::on_data;
  std::map<std::string, std::function<void()>> hooks;
  std::function<bool()> step;
  std::vector<std::string> calls;
  Controller controller;
  std::future<void> done;

 private:
  void call(const std::string& hook) {
    calls.push_back(hook);
    if (const auto found = hooks.find(hook); found != hooks.end()) {
      found->second();
    }
  }
  void init() override { call("init"); }
  void bind() override { call("bind"); }
  void connect() override { call("connect"); }
  void init_task() override { call("init_task"); }
  void pre_run() override { call("pre_run"); }
  bool conditional_run() override { return step ? step() : (call("conditional_run"), false); }
  void run() override { call("run"); }
  void post_run() override { call("post_run"); }
  void reset_task() override { call("reset_task"); }
  void reset() override { call("reset"); }
};

class WithBroker : public ::testing::Test {
 protected:
  static constexpr std::uint32_t PRODUCER = 200;
  static constexpr std::uint32_t WORKER = 201;
  static constexpr std::uint32_t COLLECTOR = 202;
  static constexpr std::uint32_t JOB = 300;
  static constexpr std::uint32_t RESULT = 301;
  static constexpr std::uint32_t NEWS = 302;

  Properties::Values stage(std::uint32_t peer_type, const std::string& channels, Properties::Values more = {}) const {
    more.insert(
        {{"multiplexer", cluster.endpoint()}, {"peer-type", std::to_string(peer_type)}, {"channel-config", channels}});
    return more;
  }

  // Returns once the broker has routed what `peer` sent, and `peer` has its reports.
  static void settle(testing::FakePeer& peer) {
    std::promise<void> acknowledged;
    peer.client().flush_all(-1);
    peer.client().set_routing(peer.client().routing(), [&] { acknowledged.set_value(); });
    acknowledged.get_future().wait();
  }

  static constexpr const char* RULES = R"(
    peer { type: 120 name: "DEVICE_CONTROL" }
    peer { type: 200 name: "PRODUCER" }
    peer { type: 201 name: "WORKER" when_full: WAIT max_wait_seconds: 600 queue_size: 1000 queue_bytes: 4000000 }
    peer { type: 202 name: "COLLECTOR" when_full: WAIT max_wait_seconds: 600 queue_size: 16 }
    type { type: 300 name: "JOB" to { peer: "WORKER" } }
    type { type: 301 name: "RESULT" to { peer: "COLLECTOR" } }
    type { type: 302 name: "NEWS" to { peer: "WORKER" whom: ALL } })";

  CapturedLog lines;
  testing::Cluster cluster{RULES};
};

}  // namespace multiplexer::device
