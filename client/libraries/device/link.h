// One SDK client of a device and the brokers that it was told to reach. The device's thread, unless noted.
#pragma once

#include "client/libraries/device/channel_config.h"
#include "client/libraries/flow/deadline.h"
#include "multiplexer/device/state_machine.h"
#include "multiplexer/threaded_client.h"

namespace multiplexer::device {

inline constexpr std::chrono::duration<double> CONNECT_RETRY_INTERVAL = std::chrono::milliseconds(50);

// What all channels of a device share.
struct LinkSettings {
  const StateMachine& machine;
  std::uint32_t peer_type = 0;
  double stop_timeout_seconds = 0;
  ClientOptions client_options;
};

// Tells a wait whether a transition was requested before it or during it. Any thread.
class Interruption {
 public:
  explicit Interruption(const StateMachine& machine) : machine_(machine), before_(machine.transitions_accepted()) {}

  [[nodiscard]] bool by_error() const {
    return machine_.pending() == Transition::ERROR_FOUND || machine_.state() == State::ERROR;
  }
  [[nodiscard]] bool happened() const {
    return machine_.new_state_pending() || machine_.transitions_accepted() != before_ || by_error();
  }

 private:
  const StateMachine& machine_;
  std::uint64_t before_;
};

class Link {
 public:
  // The link starts with no rule routing to it. `sink` runs on its io thread.
  Link(const LinkSettings& settings, ThreadedClient::MessageSink sink);

  // One attempt, of CONNECT_RETRY_INTERVAL at most. Lets go of brokers that `addresses` no longer lists.
  // True if at least one broker is connected.
  bool reach(const Addresses& addresses);

  // Why no broker is connected.
  [[nodiscard]] std::string trouble() const;

  // Any thread.
  ThreadedClient& client() { return client_; }

 private:
  Addresses addresses_;
  ThreadedClient client_;
};

}  // namespace multiplexer::device
