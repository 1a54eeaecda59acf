// What this peer asks the brokers to route to it, and how far they have it in effect. Under the engine's lock.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "client/src/engine/connection.h"

namespace multiplexer::detail {

// Throws std::invalid_argument with the cause. Any thread.
void check_key_filters(const BasicClient::KeyFilters& filters);

class Subscription {
 public:
  using Acknowledged = std::function<void()>;

  explicit Subscription(Engine& engine) : engine_(engine) {}

  const Routing& routing() const { return routing_; }
  const BasicClient::KeyFilters& key_filters() const { return filters_; }
  void set(const Routing& routing, Acknowledged acknowledged);
  void set(const BasicClient::KeyFilters& filters, Acknowledged acknowledged);

  void send_welcome(Connection& connection);
  void connection_up(Connection& connection);
  void connection_down(const Connection& connection);
  // False when the PEER_STATUS answers no request of ours.
  bool take_status(Connection& connection, const mx::proto::Envelope& status);

  // A change is acknowledged once every broker has it, and the program has had all that arrived until then.
  bool all_acknowledged() const { return changes_.empty() || is_acknowledged(changes_.back()); }
  bool any_acknowledged() const { return !changes_.empty() && is_acknowledged(changes_.front()); }
  // Their callbacks, of which some may be empty; with `all`, those of every change, for a client that ends.
  std::vector<Acknowledged> take_acknowledged(bool all = false);

 private:
  struct Change {
    std::uint64_t version;
    Acknowledged acknowledged;
    std::optional<std::uint64_t> arrivals_before;  // set once every broker has it
  };

  struct Request {
    const Connection* connection;
    std::uint64_t version;
  };

  template <typename Message>
  void describe(Message& message) const;
  bool is_acknowledged(const Change& change) const;
  void announce(Acknowledged acknowledged);
  void send_control(Connection& connection);
  void note_confirmations();

  Engine& engine_;
  Routing routing_;
  BasicClient::KeyFilters filters_;
  std::uint64_t version_ = 0;
  std::deque<Change> changes_;
  std::unordered_map<std::uint64_t, Request> requests_;  // by the PEER_CONTROL's id
};

}  // namespace multiplexer::detail
