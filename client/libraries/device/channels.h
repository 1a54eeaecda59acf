// The channels of a device from INITIALIZING DEVICE to RESETTING DEVICE. The device's thread, unless noted.
#pragma once

#include <memory>
#include <vector>

#include "client/libraries/device/input.h"
#include "client/libraries/device/output.h"

namespace multiplexer::device {

class Channels {
 public:
  // Reads the channels from the properties and makes their clients, which do not connect yet.
  Channels(StateMachine& machine, const Properties& properties, const ClientOptions& client_options);

  // Declares the bind channels' types and keys, which each broker then learns from the welcome.
  void bind();
  // Returns once every channel has a broker; false if a shutdown or an error came first. Throws at init-timeout.
  bool connect();
  // Returns once every waitForReceiver channel has a receiver, or a transition is pending.
  void await_receivers();
  void finish();
  void shut_down();

  // Any thread. A name that is no channel of that method is a std::logic_error.
  void interrupt(Transition transition);
  [[nodiscard]] const std::vector<ChannelConfig>& configs() const { return configs_; }
  [[nodiscard]] Input* input() const { return input_.get(); }
  [[nodiscard]] std::size_t bound_channel(std::string_view name) const;
  [[nodiscard]] Output& output(std::string_view name) const;
  [[nodiscard]] ChannelCounters counters(std::string_view name) const;

 private:
  [[nodiscard]] Addresses addresses_of(const ChannelConfig& channel) const;
  std::string try_to_connect();

  StateMachine& machine_;
  const Properties& properties_;
  const std::vector<ChannelConfig> configs_;
  const double init_timeout_seconds_;
  std::unique_ptr<Input> input_;  // null without bind channels
  std::vector<std::unique_ptr<Output>> outputs_;
};

}  // namespace multiplexer::device
