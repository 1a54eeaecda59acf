// What a device does in each state, around its hooks. The device's thread, but for the calls that Device passes on.
#include "multiplexer/device/device.h"

#include <fmt/format.h>
#include <unistd.h>

#include <map>

#include "client/libraries/device/channels.h"
#include "client/libraries/device/pacing.h"
#include "client/libraries/device/rate_logger.h"
#include "client/libraries/device/remote_control.h"
#include "client/libraries/flow/keys.h"

namespace multiplexer::device {

class Device::Runner {
 public:
  explicit Runner(Device& device) : device_(device) {}

  void run_state_machine();
  Transfer send(std::string_view channel, std::optional<std::string_view> key, std::string_view payload,
                std::optional<double> timeout);
  Transfer receive(std::string_view channel, MessagePtr& message, std::optional<double> timeout);
  [[nodiscard]] Channels& channels() const;
  [[nodiscard]] std::string id();

  StateMachine machine{{.interrupt = [this](Transition transition) { interrupt(transition); },
                        .prepare = [this](State state) { prepare(state); },
                        .work = [this](State state) { work(state); }}};
  Properties properties;
  std::map<std::string, DataCallback> callbacks;

 private:
  void interrupt(Transition transition);
  void prepare(State state);
  void work(State state);
  void initialize();
  void set_channels(std::unique_ptr<Channels> channels);
  void run_task();
  void call_data_callbacks();
  void call_conditional_run();

  Device& device_;
  double rate_ = 0;
  // Whether the last receive gave a message, which the sends that follow are taken to pass on.
  std::atomic<bool> passing_on_{false};

  // Written by the device's thread; the lock is for interrupt() and id(), which may come at any time.
  std::mutex mutex_;
  std::unique_ptr<Channels> channels_;
  std::optional<std::string> id_;
};

void Device::Runner::run_state_machine() {
  const RemoteControl remote_control(device_, device_.client_options());
  try {
    machine.run();
  } catch (...) {
    // The channels stay, since threads of the device's may still be using them, but the brokers must route elsewhere.
    if (channels_) {
      channels_->shut_down();
    }
    throw;
  }
}

void Device::Runner::interrupt(Transition transition) {
  const std::lock_guard lock(mutex_);
  if (channels_) {
    channels_->interrupt(transition);
  }
}

// Whoever hears RUNNING may start the stage before this one, so the routing is in place first.
void Device::Runner::prepare(State state) {
  if (state == State::RUNNING && channels_->input() != nullptr) {
    channels_->input()->open();
  }
}

void Device::Runner::work(State state) {
  switch (state) {
    case State::INITIALIZING_DEVICE:
      initialize();
      break;
    case State::BINDING:
      channels_->bind();
      device_.bind();
      break;
    case State::CONNECTING:
      if (channels_->connect()) {
        device_.connect();
      }
      break;
    case State::INITIALIZING_TASK:
      device_.init_task();
      break;
    case State::RUNNING:
      run_task();
      break;
    case State::RESETTING_TASK:
      device_.reset_task();
      break;
    case State::RESETTING_DEVICE:
      channels_->shut_down();
      device_.reset();
      set_channels(nullptr);
      break;
    default:
      break;
  }
}

void Device::Runner::initialize() {
  load_configuration(properties);
  machine.wait_for_transition();
  if (machine.pending() != Transition::COMPLETE_INIT) {
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    id_ = properties.text("id");
  }
  device_.init();
  rate_ = properties.number("rate");
  if (rate_ < 0) {
    throw std::invalid_argument(fmt::format("the property rate is {}; it is 0 for no limit, or more", rate_));
  }
  set_channels(std::make_unique<Channels>(machine, properties, device_.client_options()));
}

void Device::Runner::set_channels(std::unique_ptr<Channels> channels) {
  const std::lock_guard lock(mutex_);
  channels_.swap(channels);
}

void Device::Runner::run_task() {
  log(Severity::INFO, "Device running...");
  const RateLogger rate_logger(*channels_);
  channels_->await_receivers();
  device_.pre_run();
  if (callbacks.empty()) {
    call_conditional_run();
    device_.run();
  } else {
    call_data_callbacks();
  }
  passing_on_ = false;
  machine.change_state_from(State::RUNNING, Transition::STOP);
  device_.post_run();
  channels_->finish();
}

void Device::Runner::call_data_callbacks() {
  std::vector<std::size_t> sources;
  std::vector<const DataCallback*> callback_of(channels_->configs().size());
  double timeout = -1;  // the shortest of the channels'
  for (const auto& [name, callback] : callbacks) {
    const std::size_t channel = sources.emplace_back(channels_->bound_channel(name));
    callback_of[channel] = &callback;
    const double own = channels_->input()->config(channel).timeout_seconds;
    timeout = own >= 0 && (timeout < 0 || own < timeout) ? own : timeout;
  }
  passing_on_ = true;
  Input::Received received;
  Transfer result = Transfer::OK;
  do {
    result = channels_->input()->receive(sources, timeout, received);
  } while (result == Transfer::OK && (*callback_of[received.channel])(*received.message));
  if (result == Transfer::TIMED_OUT) {
    log(Severity::INFO, fmt::format("no message came for {} s: stopping", timeout));
  }
}

void Device::Runner::call_conditional_run() {
  std::optional<RateLimiter> limiter;
  if (rate_ > 0) {
    limiter.emplace(rate_, flow::Clock::now());
  }
  while (!machine.new_state_pending()) {
    if (!device_.conditional_run()) {
      return;
    }
    if (const Seconds pause = limiter ? limiter->pause_after_call(flow::Clock::now()) : Seconds(0); pause.count() > 0) {
      machine.wait_for(pause);
    }
  }
  // After STOP the calls go on for as long as they take messages that were routed here before it.
  Input* const input = channels_->input();
  while (input != nullptr && input->has_more()) {
    const std::uint64_t before = input->taken();
    if (!device_.conditional_run() || input->taken() == before) {
      return;
    }
  }
}

Channels& Device::Runner::channels() const {
  if (!channels_) {
    throw std::logic_error("a device has channels only from INITIALIZED until it is reset");
  }
  return *channels_;
}

std::string Device::Runner::id() {
  const std::lock_guard lock(mutex_);
  return id_ ? *id_ : properties.text("id");
}

Transfer Device::Runner::send(std::string_view channel, std::optional<std::string_view> key, std::string_view payload,
                              std::optional<double> timeout) {
  Output& output = channels().output(channel);
  return output.send(key, payload, timeout.value_or(output.config().timeout_seconds), passing_on_);
}

Transfer Device::Runner::receive(std::string_view channel, MessagePtr& message, std::optional<double> timeout) {
  const std::size_t source = channels().bound_channel(channel);
  Input& input = *channels_->input();
  Input::Received received;
  const Transfer result = input.receive({&source, 1}, timeout.value_or(input.config(source).timeout_seconds), received);
  message = std::move(received.message);
  passing_on_ = result == Transfer::OK;
  return result;
}

Device::Device() : runner_(std::make_unique<Runner>(*this)) {
  Properties& all = properties();
  all.declare("id", fmt::format("device-{}", getpid()), "The device's name, for mxcontrol and in --mq-config");
  all.declare("peer-type", "", "The device's peer type in the broker's rules");
  all.declare("multiplexer", "", "A broker's HOST:PORT, for remote control and for channels without an address");
  all.declare("channel-config", "", "A channel: name=NAME,method=bind|connect,type=TYPE[,FIELD=VALUE...]");
  all.declare("mq-config", "", "A JSON file with the properties and channels of devices, by id");
  all.declare("rules", "", "The broker's rules file, so that types can be given by name");
  all.declare("control", "interactive", "Who requests the transitions: interactive, static, gui or none");
  all.declare("catch-signals", "1", "Whether SIGINT and SIGTERM start the shutdown");
  all.declare("control-peer-type", std::to_string(DEFAULT_CONTROL_PEER_TYPE),
              "The peer type for remote control; 0 turns that off");
  all.declare("rate", "0", "Calls of conditional_run() a second at most; 0 is no limit");
  all.declare("init-timeout", "120", "Seconds that CONNECTING waits for the brokers");
  all.declare("stop-timeout", "60", "Seconds that a stop waits for a broker that makes no progress");
}

Device::~Device() = default;

void Device::run_state_machine() { runner_->run_state_machine(); }

StateMachine& Device::machine() { return runner_->machine; }

Properties& Device::properties() { return runner_->properties; }

std::string Device::id() const { return runner_->id(); }

State Device::state() const { return runner_->machine.state(); }

bool Device::change_state(Transition transition) { return machine().change_state(transition); }

void Device::change_state_or_throw(Transition transition) { machine().change_state_or_throw(transition); }

bool Device::new_state_pending() const { return runner_->machine.new_state_pending() || state() == State::ERROR; }

bool Device::wait_for(std::chrono::duration<double> duration) { return machine().wait_for(duration); }

Transfer Device::send(std::string_view channel, std::string_view payload, std::optional<double> timeout) {
  return runner_->send(channel, std::nullopt, payload, timeout);
}

Transfer Device::send_with_key(std::string_view channel, std::string_view key, std::string_view payload,
                               std::optional<double> timeout) {
  if (!flow::is_valid_key(key)) {
    throw std::invalid_argument(std::string(flow::KEY_RULE));
  }
  return runner_->send(channel, key, payload, timeout);
}

Transfer Device::receive(std::string_view channel, MessagePtr& message, std::optional<double> timeout) {
  return runner_->receive(channel, message, timeout);
}

ChannelCounters Device::counters(std::string_view channel) const { return runner_->channels().counters(channel); }

void Device::on_data(const std::string& channel, DataCallback callback) {
  if (!callback) {
    throw std::invalid_argument("on_data() needs a callback");
  }
  runner_->callbacks[channel] = std::move(callback);
}

}  // namespace multiplexer::device
