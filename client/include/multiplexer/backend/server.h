// What the two server classes have in common: the drain, and the hooks that a backend overrides.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "lib/kwargs.h"
#include "multiplexer/basic_client.h"

namespace multiplexer::backend {

using mx::util::kwargs::Kwargs;
using PeerType = std::uint32_t;
using MultiplexerAddress = std::pair<std::string, std::uint16_t>;
using MultiplexerAddresses = std::vector<MultiplexerAddress>;

// Every routing path off: only what is addressed to the peer reaches it.
Routing direct_only_routing();
// Whether the rules bring a peer with this routing nothing, not even as the last resort.
bool nothing_more_arrives(const Routing& routing);

class Server {
 public:
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  virtual ~Server() = default;

  std::uint64_t instance_id() const { return instance_id_; }
  bool draining() const { return draining_; }

  // What start_draining() asks of the brokers; direct_only_routing() by default.
  void set_drain_routing(const Routing& routing) { drain_routing_ = routing; }
  const Routing& drain_routing() const { return drain_routing_; }

  // Throw std::invalid_argument when the payload is no valid `Proto`.
  template <typename Proto>
  static Proto parse_message(const MultiplexerMessage& message) {
    return multiplexer::parse_message<Proto>(message);
  }
  template <typename Proto>
  static Proto parse_message(const std::string& payload) {
    return multiplexer::parse_message<Proto>(payload);
  }

  // serve_forever() returns once this is cleared, from any thread.
  std::atomic<bool> working = true;

 protected:
  using Clock = std::chrono::steady_clock;

  Server() = default;

  // Runs on serve_forever()'s thread, after each wait.
  virtual void periodic_task() {}
  // False ends serve_forever() with the handler's exception.
  virtual bool on_handler_exception(const std::exception&) { return true; }
  virtual bool should_respond_to_backend_for_packet_search() const { return true; }

  // Tells the brokers, once, and starts the drain's clock.
  void begin_drain(BasicClient& client, BasicClient::AcknowledgedCallback acknowledged);
  bool drain_timed_out() const;
  // Whether nothing more can come by the rules.
  bool drain_confirmed(const BasicClient& client) const;
  // Whether the server's own queries and sends have ended, and their callbacks have run. Lets the open batches go.
  static bool own_work_ended(const BasicClient& client);
  // `poll`, or less during a drain, since not all that a drain waits for wakes the server.
  float next_wait(float poll) const;

  std::uint64_t instance_id_ = 0;
  std::atomic<float> drain_seconds_ = DEFAULT_DRAIN_SECONDS;

 private:
  Routing drain_routing_ = direct_only_routing();
  std::atomic<bool> drain_begun_ = false;
  std::atomic<bool> draining_ = false;  // set after drain_start_ and the routing
  Clock::time_point drain_start_;
};

}  // namespace multiplexer::backend
