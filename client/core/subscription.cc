// Writes the welcome and PEER_CONTROL, and follows the answers.
#include "client/core/subscription.h"

#include <algorithm>
#include <stdexcept>

#include "client/core/draft.h"
#include "proto/reserved.h"
#include "proto/ring.h"
#include "proto/text.h"

namespace multiplexer::core {
namespace {

// mxd writes this often, even to a sender that it holds back, which is how a client knows it to be alive.
constexpr std::uint32_t kHeartbeatMilliseconds = 250;

template <typename Message>
void describe(const Routing& routing, const KeyFilters& filters, Message& message) {
  *message.mutable_routing() = routing;
  for (const auto& [type, patterns] : filters) {
    KeyFilter& filter = *message.add_key_filter();
    filter.set_type(type);
    filter.mutable_pattern()->Add(patterns.begin(), patterns.end());
  }
}

}  // namespace

void check_key_filters(const KeyFilters& filters) {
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

void Subscription::set(const Routing& routing, Token token) {
  routing_ = routing;
  changes_.push_back({last_change_ = ++version_, token});
  announce();
}

void Subscription::set(const KeyFilters& filters, Token token) {
  changes_.push_back({last_change_ = ++version_, token});
  wanted_ = std::make_shared<Filters>(Filters{filters, version_});
  error_.clear();
  announce();
}

void Subscription::withdraw() {
  withdrawn_ = true;
  if (!routing_.any() && !routing_.all() && !routing_.last_resort()) return;
  routing_.set_any(false);
  routing_.set_all(false);
  routing_.set_last_resort(false);
  ++version_;
  announce();
}

void Subscription::announce() {
  for (Connection& connection : brokers_.connections()) {
    if (connection.live()) send_control(connection);
  }
  note_confirmations();
}

void Subscription::send_probe(Connection& connection) {
  WelcomeMessage welcome = introduction(context_.random());
  welcome.mutable_routing()->set_any(false);
  welcome.mutable_routing()->set_all(false);
  welcome.mutable_routing()->set_last_resort(false);
  const std::string payload = welcome.SerializeAsString();
  connection.push_control({.sender = welcome.id(), .message = payload, .type = mx::proto::message_type::kWelcome});
}

WelcomeMessage Subscription::introduction(std::uint64_t id) const {
  WelcomeMessage welcome;
  welcome.set_type(context_.peer_type);
  welcome.set_id(id);
  if (!context_.options.token.empty()) welcome.set_token(context_.options.token);
  welcome.set_name(context_.options.name.empty() ? process_.program : context_.options.name);
  welcome.set_host(process_.host);
  welcome.set_pid(process_.pid);
  welcome.set_sdk_version(MX_VERSION);
  return welcome;
}

void Subscription::send_welcome(Connection& connection) {
  if (connection.probe == Connection::Probe::kDue) return send_probe(connection);
  WelcomeMessage welcome = introduction(context_.instance_id);
  if (connection.greets_cautiously) {
    welcome.mutable_routing()->set_any(false);
    welcome.mutable_routing()->set_all(false);
    connection.subscription_confirmed = 0;
  } else {
    describe(routing_, wanted_->patterns, welcome);
    connection.subscription_confirmed = version_;  // a broker that welcomes us has applied it
    requests_.push_back({connection.id(), 0, version_, wanted_});
  }
  if (!context_.options.identity.empty()) welcome.set_identity(context_.options.identity);
  welcome.set_understands_leaving(true);
  welcome.set_wants_loss_notices(true);
  welcome.set_takes_markers(true);
  welcome.set_wants_freshness(true);
  if (!connection.health.first) {
    connection.health.is_alone = brokers_.is_alone(connection);
    welcome.set_returns(true);  // even with other brokers, since it may lose them before the consumers are back
  }
  welcome.set_names_recipients(true);
  if (context_.options.shared_memory) welcome.set_ring_layout(mx::proto::kRingLayoutVersion);
  welcome.set_heartbeat_ms(kHeartbeatMilliseconds);
  connection.push_control(mx::proto::message_type::kWelcome, welcome.SerializeAsString());
}

bool Subscription::suspects_filters(const Connection& connection) const {
  return std::any_of(requests_.begin(), requests_.end(), [&](const Request& request) {
    return request.connection == connection.id() && request.filters != accepted_ && !request.filters->patterns.empty();
  });
}

void Subscription::send_control(Connection& connection) {
  PeerControl control;
  describe(routing_, wanted_->patterns, control);
  const std::uint64_t id = connection.push_control(mx::proto::message_type::kPeerControl, control.SerializeAsString());
  requests_.push_back({connection.id(), id, version_, wanted_});
}

std::optional<Subscription::Request> Subscription::take_request(const Connection& connection, std::uint64_t id) {
  const auto found = std::find_if(requests_.begin(), requests_.end(), [&](const Request& request) {
    return request.connection == connection.id() && request.id == id;
  });
  if (found == requests_.end()) return std::nullopt;
  Request request = std::move(*found);
  requests_.erase(found);
  return request;
}

void Subscription::connection_up(Connection& connection) {
  if (const auto welcome = take_request(connection, 0)) note_accepted(welcome->filters);
  if (connection.subscription_confirmed != version_) send_control(connection);
}

void Subscription::connection_down(const Connection& connection) {
  std::erase_if(requests_, [&](const Request& request) { return request.connection == connection.id(); });
  note_confirmations();
}

void Subscription::note_accepted(const FiltersPtr& filters) {
  if (filters->version > std::max(accepted_->version, last_refused_)) accepted_ = filters;
}

bool Subscription::take_status(Connection& connection, const mx::proto::Envelope& status) {
  const auto request = take_request(connection, status.references);
  if (!request) return false;
  PeerStatus answer;
  if (parse_payload(status.message, answer) && answer.error().empty()) {
    connection.subscription_confirmed = request->version;
    note_accepted(request->filters);
    note_confirmations();
  } else {
    take_refusal(connection, request->filters, answer.error().empty() ? "its answer is not valid" : answer.error());
  }
  return true;
}

void Subscription::take_refusal(const Connection& connection, const FiltersPtr& filters, const std::string& reason) {
  const bool is_new = filters->version > std::max(accepted_->version, last_refused_);
  if (!is_new && filters != accepted_) return;  // the program has heard of these
  context_.log(LogLevel::kError, connection.name() + " refused the routing and key filters: " + reason);
  Notice& notice = context_.tell(Event::REFUSED);
  notice.text = reason;
  notice.connection = connection.wrapper();
  if (filters == wanted_) error_ = reason;
  if (!is_new) return;

  last_refused_ = filters->version;
  const auto is_refused = [&](const Change& change) { return change.version == filters->version; };
  if (const auto change = std::find_if(changes_.begin(), changes_.end(), is_refused); change != changes_.end()) {
    notice.token = change->token;
    changes_.erase(change);
  }
  if (filters != wanted_) return;
  // Changes of the routing that carried them were refused with them.
  wanted_ = accepted_;
  ++version_;
  announce();
}

void Subscription::end_all() {
  for (const Change& change : std::exchange(changes_, {})) context_.tell(Event::SHUT_DOWN, change.token);
}

void Subscription::note_confirmations() {
  std::uint64_t everywhere = version_;
  for (const Connection& connection : brokers_.connections()) {
    if (connection.probe == Connection::Probe::kDue || connection.probe == Connection::Probe::kAnswered) continue;
    // From our welcome until nothing more is read, a broker may be sending under an older setting.
    if (connection.phase() >= Connection::Phase::kGreeting && connection.phase() <= Connection::Phase::kBroken) {
      everywhere = std::min(everywhere, connection.subscription_confirmed);
    }
  }
  for (Change& change : changes_) {
    if (change.version <= everywhere) change.arrivals_before = std::min(change.arrivals_before, context_.arrived);
  }
}

}  // namespace multiplexer::core
