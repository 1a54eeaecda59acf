// Asks devices through the brokers on the caller's thread, and collects their answers on the client's io thread.
#include "multiplexer/device/fleet.h"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>

#include "DeviceControl.pb.h"
#include "client/libraries/flow/deadline.h"
#include "client/libraries/flow/routing.h"
#include "multiplexer/threaded_client.h"
#include "proto/reserved.h"

namespace multiplexer::device {
namespace {

// A device that is only now connecting misses the first call.
constexpr double ROLL_CALL_INTERVAL_SECONDS = 0.25;

std::optional<DeviceReport> read_report(const MultiplexerMessage& message) {
  DeviceStatus status;
  if (message.type() != mx::proto::message_type::kDeviceStatus || !status.ParseFromString(message.message()) ||
      status.state() > static_cast<std::uint32_t>(State::ERROR)) {
    return std::nullopt;
  }
  return DeviceReport{status.id(),   message.sender(), static_cast<State>(status.state()),
                      status.host(), status.pid(),     status.error()};
}

void apply_result(DeviceReport& device, const ThreadedClient::Result& result) {
  if (result.outcome == ThreadedClient::TIMED_OUT) {
    device.error = "no answer in time; the request may still take effect";
  } else if (result.outcome != ThreadedClient::REPLIED) {
    device.error = "the device is no longer connected";
  } else if (const std::optional<DeviceReport> report = read_report(*result.reply.third)) {
    device = *report;
  } else {
    device.error = "its answer does not parse";
  }
}

}  // namespace

struct Fleet::Answers {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::uint64_t> roll_calls;        // the ids of the current list()'s messages
  std::map<std::uint64_t, DeviceReport> heard;  // by instance id

  void hear(const MultiplexerMessage& message) {
    const std::optional<DeviceReport> report = read_report(message);
    const std::lock_guard lock(mutex);
    if (report && std::find(roll_calls.begin(), roll_calls.end(), message.references()) != roll_calls.end()) {
      heard[report->instance_id] = *report;
      changed.notify_all();
    }
  }

  [[nodiscard]] bool include(const std::string& id) const {
    return std::any_of(heard.begin(), heard.end(), [&](const auto& entry) { return entry.second.id == id; });
  }
};

Fleet::Fleet(std::uint32_t control_peer_type, const ClientOptions& options)
    : control_peer_type_(control_peer_type),
      answers_(std::make_shared<Answers>()),
      client_(std::make_unique<ThreadedClient>(
          control_peer_type, [answers = answers_](const IncomingMessage& incoming) { answers->hear(*incoming.third); },
          options)) {
  client_->set_routing(flow::rule_routing(false));
}

Fleet::~Fleet() = default;

ThreadedClient& Fleet::client() { return *client_; }

std::vector<DeviceReport> Fleet::list(double timeout, const std::vector<std::string>& ids) {
  const flow::Clock::time_point deadline = flow::deadline_after(timeout);
  const auto all_heard = [&] {
    return !ids.empty() && std::all_of(ids.begin(), ids.end(), [&](const auto& id) { return answers_->include(id); });
  };
  std::unique_lock lock(answers_->mutex);
  answers_->heard.clear();
  answers_->roll_calls.clear();
  do {
    MultiplexerMessage call = client_->new_message(mx::proto::message_type::kDeviceRequest, "");
    auto& rule = *call.add_override_rrules();
    rule.set_peer_type(control_peer_type_);
    rule.set_whom(MultiplexerMessageDescription::RoutingRule::ALL);
    rule.set_report_delivery_error(false);
    rule.set_delivery_error_is_error(false);
    answers_->roll_calls.push_back(call.id());
    client_->send_all(call);
  } while (!answers_->changed.wait_until(lock, std::min(deadline, flow::deadline_after(ROLL_CALL_INTERVAL_SECONDS)),
                                         all_heard) &&
           flow::Clock::now() < deadline);
  std::vector<DeviceReport> devices;
  for (const auto& entry : answers_->heard) {
    if (ids.empty() || std::find(ids.begin(), ids.end(), entry.second.id) != ids.end()) {
      devices.push_back(entry.second);
    }
  }
  std::stable_sort(devices.begin(), devices.end(),
                   [](const DeviceReport& left, const DeviceReport& right) { return left.id < right.id; });
  return devices;
}

bool Fleet::request(std::vector<DeviceReport>& devices, std::optional<Transition> transition,
                    const Properties::Values& properties, double timeout) {
  DeviceRequest request;
  for (const auto& [key, value] : properties) {
    DeviceRequest::Property& property = *request.add_set();
    property.set_key(key);
    property.set_value(value);
  }
  if (transition) {
    request.set_transition(std::string(name(*transition)));
  }
  std::vector<std::future<ThreadedClient::Result>> results;
  for (const DeviceReport& device : devices) {
    MultiplexerMessage message =
        client_->new_message(mx::proto::message_type::kDeviceRequest, request.SerializeAsString());
    message.set_to(device.instance_id);
    const auto promise = std::make_shared<std::promise<ThreadedClient::Result>>();
    results.push_back(promise->get_future());
    client_->query(
        message, [promise](const ThreadedClient::Result& result) { promise->set_value(result); },
        static_cast<float>(timeout));
  }
  bool succeeded = true;
  for (std::size_t index = 0; index < devices.size(); ++index) {
    DeviceReport& device = devices[index];
    apply_result(device, results[index].get());
    if (device.error.empty() && device.state == State::ERROR && transition != Transition::ERROR_FOUND) {
      device.error = "the device failed; its log has the cause";
    }
    succeeded = succeeded && device.error.empty();
  }
  return succeeded;
}

}  // namespace multiplexer::device
