// A command's client, joined to the brokers of its flags. What the io thread hears waits here for the main thread, so
// that a slow reader of the output stops neither heartbeats nor signals.
#pragma once

#include <deque>
#include <mutex>

#include "control/cli/brokers.h"
#include "control/cli/interrupt.h"
#include "multiplexer/threaded_client.h"

namespace mx::cli {

struct Event {
  enum class Kind { kMessage, kUp, kDown, kBroken, kRoutingAcknowledged };
  Kind kind;
  multiplexer::ConnectionWrapper connection;
  std::shared_ptr<multiplexer::MultiplexerMessage> message;
};

class Session {
 public:
  Session(const BrokerFlags& flags, std::uint32_t peer_type);

  multiplexer::ThreadedClient& client() { return client_; }
  Deadline answer_deadline() const { return timeout_ > 0 ? deadline_in(timeout_) : Deadline::clock::now(); }

  // Before connecting: the client follows each `dns+` name, which is otherwise taken for the addresses that it has now.
  void follow_prefixed_names();
  // Names each broker that gave no welcome, and returns whether all did. The client goes on trying those.
  bool try_connect();
  // The same, but throws when none did.
  bool connect();
  // Looks the names up again, for brokers that came back at another address.
  void follow_names();

  // Nothing at the deadline. Nor, once, after a signal, so that the caller sees interrupted().
  std::optional<Event> next(Deadline deadline);
  bool has_event();
  // Any thread.
  void push(Event event);

  // Before connecting: the peer only sends, and takes no share of the messages for its type.
  void stay_out_of_routing();
  // Turns the rules' paths to this peer off. kRoutingAcknowledged follows all that the brokers routed to it before,
  // and all their reports on what it had written before.
  void leave_routing();
  // The same, once all that was sent so far is written, since the request would pass what still waits for room.
  void leave_routing_behind_output();
  // Whether every connected broker is known to be alive, so that an answer is late only because the sender is held.
  bool brokers_are_speaking();

 private:
  struct Host {
    HostAndPort given;
    bool has_prefix = false;  // which `given` is without
    bool followed = false;    // by the client
    bool over_v6 = false;
    std::set<HostAndPort> targets;
  };

  multiplexer::ClientOptions choose_options(const BrokerFlags& flags);
  std::set<HostAndPort> targets_of(const Host& host, const std::set<HostAndPort>& addresses) const;
  void connect_to(const std::set<HostAndPort>& targets, double timeout);
  void fall_back_to_v6(Host& host);
  bool is_welcomed(const HostAndPort& target);
  bool any_welcomed(const std::set<HostAndPort>& targets);
  std::optional<Event> pop();

  const double timeout_;
  std::vector<Host> hosts_;
  bool verifies_each_name_ = false;
  bool reported_interrupt_ = false;

  std::mutex mutex_;
  std::deque<Event> events_;
  std::size_t event_bytes_ = 0;
  bool paused_ = false;
  std::vector<multiplexer::ConnectionWrapper> connections_;  // those that are up

  multiplexer::ThreadedClient client_;  // last, so that its thread ends before what its callbacks use
};

}  // namespace mx::cli
