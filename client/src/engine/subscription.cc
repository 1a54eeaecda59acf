// Writes the welcome and PEER_CONTROL, and follows the answers. Under the engine's lock.
#include "client/src/engine/subscription.h"

#include <stdexcept>

#include "client/src/engine/engine.h"
#include "proto/reserved.h"
#include "proto/text.h"

namespace multiplexer::detail {

void check_key_filters(const BasicClient::KeyFilters& filters) {
  for (const auto& [type, patterns] : filters) {
    if (type <= mx::proto::message_type::kLastReserved) {
      throw std::invalid_argument("the protocol's message type " + std::to_string(type) + " takes no key filter");
    }
    for (const std::string& pattern : patterns) {
      if (pattern.size() <= MAX_KEY_PATTERN_SIZE) continue;
      throw std::invalid_argument("the key pattern " + mx::proto::in_quotes(pattern) + " is over the limit of " +
                                  std::to_string(MAX_KEY_PATTERN_SIZE) + " bytes");
    }
  }
}

template <typename Message>
void Subscription::describe(Message& message) const {
  *message.mutable_routing() = routing_;
  for (const auto& [type, patterns] : filters_) {
    KeyFilter& filter = *message.add_key_filter();
    filter.set_type(type);
    filter.mutable_pattern()->Add(patterns.begin(), patterns.end());
  }
}

void Subscription::set(const Routing& routing, Acknowledged acknowledged) {
  routing_ = routing;
  announce(std::move(acknowledged));
}

void Subscription::set(const BasicClient::KeyFilters& filters, Acknowledged acknowledged) {
  filters_ = filters;
  announce(std::move(acknowledged));
}

void Subscription::announce(Acknowledged acknowledged) {
  if (!changes_.empty() && !changes_.back().acknowledged) changes_.pop_back();  // the new one stands for it
  changes_.push_back({++version_, std::move(acknowledged), std::nullopt});
  for (Connection& connection : engine_.brokers.connections()) {
    if (connection.phase() == Connection::Phase::kLive) send_control(connection);
  }
  note_confirmations();
}

void Subscription::send_welcome(Connection& connection) {
  WelcomeMessage welcome;
  welcome.set_type(engine_.peer_type);
  welcome.set_id(engine_.instance_id);
  describe(welcome);
  if (!engine_.options.token.empty()) welcome.set_token(engine_.options.token);
  welcome.set_understands_leaving(true);
  welcome.set_wants_loss_notices(true);
  welcome.set_heartbeat_ms(3000);
  connection.subscription_confirmed = version_;  // a broker that welcomes us has applied it
  engine_.outbox.send_control(connection, mx::proto::message_type::kWelcome, welcome.SerializeAsString());
}

void Subscription::send_control(Connection& connection) {
  PeerControl control;
  describe(control);
  const std::uint64_t id =
      engine_.outbox.send_control(connection, mx::proto::message_type::kPeerControl, control.SerializeAsString());
  requests_[id] = {&connection, version_};
}

void Subscription::connection_up(Connection& connection) {
  if (connection.subscription_confirmed != version_) send_control(connection);
}

void Subscription::connection_down(const Connection& connection) {
  std::erase_if(requests_, [&](const auto& entry) { return entry.second.connection == &connection; });
  note_confirmations();
}

bool Subscription::take_status(Connection& connection, const mx::proto::Envelope& status) {
  const auto request = requests_.extract(status.references);
  if (request.empty()) return false;
  PeerStatus answer;
  if (parse_payload(status.message, answer) && answer.error().empty()) {
    connection.subscription_confirmed = request.mapped().version;
    note_confirmations();
  } else {
    log_line(LogLevel::kError, connection.name() + " refused the routing and key filters: " + answer.error());
  }
  return true;
}

void Subscription::note_confirmations() {
  std::uint64_t everywhere = version_;
  for (const Connection& connection : engine_.brokers.connections()) {
    // From our welcome until nothing more is read, a broker may be sending under an older setting.
    if (connection.phase() >= Connection::Phase::kGreeting && connection.phase() <= Connection::Phase::kBroken) {
      everywhere = std::min(everywhere, connection.subscription_confirmed);
    }
  }
  for (Change& change : changes_) {
    if (change.version <= everywhere && !change.arrivals_before) change.arrivals_before = engine_.inbox.arrived();
  }
}

bool Subscription::is_acknowledged(const Change& change) const {
  return change.arrivals_before && *change.arrivals_before <= engine_.inbox.handled();
}

std::vector<Subscription::Acknowledged> Subscription::take_acknowledged(bool all) {
  std::vector<Acknowledged> callbacks;
  for (; all ? !changes_.empty() : any_acknowledged(); changes_.pop_front()) {
    callbacks.push_back(std::move(changes_.front().acknowledged));
  }
  return callbacks;
}

}  // namespace multiplexer::detail
