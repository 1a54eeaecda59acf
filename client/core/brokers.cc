// Reconnects, and chooses the connections for new traffic.
#include "client/core/brokers.h"

#include <algorithm>

#include "client/core/draft.h"

namespace multiplexer::core {
namespace {

using std::chrono::milliseconds;

// A connection that ends sooner did not show the broker to be healthy, and leaves the back-off as it is.
constexpr milliseconds kHealthyConnection(1000);
// Every client that hears a leaving notice reconnects to the brokers it lacks. This is the time they get for it.
constexpr milliseconds kLeavingGrace(500);
constexpr milliseconds kShortestRest(250);
constexpr Duration kTwoHeartbeats = 2 * duration_of(HEARTBEAT_SECONDS);

// The best comes first.
enum class Rank { kSettled, kYoung, kUnlisted, kLeaving, kRejoined, kSuspect, kSilent, kUnused };

Rank rank_of(const Connection& connection, Time now) {
  const Connection::Health& health = connection.health;
  if (connection.phase() != Connection::Phase::kLive || now < health.unused_until) return Rank::kUnused;
  if (health.leaving && now >= health.grace_until) return Rank::kUnused;
  if (health.silent) return Rank::kSilent;
  if (health.leaving) return Rank::kLeaving;
  if (health.suspect) return Rank::kSuspect;
  if (now < health.settled_at) return Rank::kRejoined;
  if (health.unlisted || health.spare) return Rank::kUnlisted;
  return now < health.young_until ? Rank::kYoung : Rank::kSettled;
}

bool is_live(const Connection* connection) { return connection != nullptr && connection->live(); }

bool is_in_service(const Connection& connection) {
  return connection.live() && !connection.health.leaving && !connection.health.silent;
}

}  // namespace

Connection& Brokers::connect(const HostAndPort& target) {
  Broker& broker = brokers_[canonical(target)];
  if (!broker.tried) broker.target = target;
  if (std::exchange(broker.spare_of, std::nullopt) && broker.connection != nullptr) {
    broker.connection->health.spare = false;
    rank();
  }
  if (Connection* const spare = live_spare_of(target); spare != nullptr && !is_live(broker.connection)) return *spare;
  if (Connection* const twin = twin_of(broker)) return *twin;
  return broker.connection != nullptr ? *broker.connection : attempt(broker);
}

bool Brokers::add_by_name(const HostAndPort& address, const std::string& name, Time listed_at) {
  const auto [entry, is_new] =
      brokers_.try_emplace(address, Broker{.target = address, .name = name, .listed_at = listed_at});
  if (is_new) attempt(entry->second);
  return is_new;
}

void Brokers::set_listed(const HostAndPort& address, bool is_listed) {
  const auto found = brokers_.find(address);
  if (found == brokers_.end()) return;  // the program has disconnected it
  found->second.listed_at = is_listed ? context_.now : kNever;
  follow_listing(found->second);
  rank();
}

// Other clients learn of a broker as late as their name servers' caches let them.
void Brokers::follow_listing(Broker& broker) {
  if (broker.name.empty() || broker.connection == nullptr) return;
  Connection::Health& health = broker.connection->health;
  health.unlisted = broker.listed_at == kNever;
  const Time known_since = health.unlisted ? health.started_at : std::max(broker.listed_at, health.started_at);
  if (known_since == Time()) return;
  health.settled_at = std::max(health.settled_at, after(known_since, duration_of(context_.options.join_delay)));
}

Connection* Brokers::connection_to(const HostAndPort& address) const {
  const auto found = brokers_.find(address);
  return found != brokers_.end() ? found->second.connection : nullptr;
}

Connection& Brokers::attempt(Broker& broker) {
  broker.retry_at = kNever;
  const bool is_spare = broker.spare_of.has_value();
  const std::string& host = broker.spare_of       ? broker.spare_of->first
                            : broker.name.empty() ? broker.target.first
                                                  : broker.name;
  broker.connection = &connections_.emplace_back(context_, network_, blocks_, broker.target, host, ++last_link_,
                                                 is_spare && broker.tried);
  broker.connection->health.spare = is_spare;
  if (is_spare || (broker.has_twin && may_probe())) broker.connection->probe = Connection::Probe::kDue;
  broker.connection->health.first = !std::exchange(broker.tried, true);
  return *broker.connection;
}

void Brokers::schedule_retry(Broker& broker) {
  broker.back_off =
      std::clamp(2 * broker.back_off, duration_of(FIRST_RECONNECT_SECONDS), duration_of(RECONNECT_SECONDS));
  // Up to a quarter sooner, so that a broker's clients do not all return in the same instant.
  const Duration jitter(context_.random() % (broker.back_off.count() / 4));
  context_.due_by(broker.retry_at = context_.now + broker.back_off - jitter);
}

std::optional<Connection*> Brokers::forget(const HostAndPort& target) {
  const auto removed = brokers_.extract(canonical(target));
  return removed.empty() ? std::nullopt : std::optional(removed.mapped().connection);
}

void Brokers::check_time() {
  remove_old_spares();
  for (auto& [address, broker] : brokers_) {
    if (broker.retry_at <= context_.now) {
      broker.retry_at = kNever;
      if (twin_of(broker) != nullptr) {
        gaps_.end_outage(address);
      } else if (may_attempt(broker)) {
        attempt(broker);
      }
    }
    context_.due_by(broker.retry_at);
  }
  if (rank_at_ <= context_.now) rank();
  context_.due_by(rank_at_);
  for (Connection& connection : connections_) {
    connection.check_time();
    if (connection.live() && connection.silent() != connection.health.silent) note_silence(connection);
  }
}

void Brokers::note_silence(Connection& connection) {
  if (!connection.live()) return;
  const bool silent = connection.health.silent = connection.silent();
  // Some of its consumers may have given it up meanwhile.
  Time& settled_at = connection.health.settled_at;
  if (!silent) settled_at = std::max(settled_at, after(context_.now, duration_of(context_.options.rejoin_delay)));
  context_.log(silent ? LogLevel::kWarning : LogLevel::kInfo,
               connection.name() + (silent ? " has gone silent" : " speaks again"));
  context_.tell(silent ? Event::SILENT : Event::SPEAKING).connection = connection.wrapper();
  rank();
}

std::string Brokers::error(const HostAndPort& target) const {
  const auto found = brokers_.find(canonical(target));
  if (found == brokers_.end()) return "the client was not given this broker";
  const Broker& broker = found->second;
  if (is_live(broker.connection) || live_spare_of(target) != nullptr || twin_of(broker) != nullptr) return {};
  return broker.error.empty() ? "it has not answered yet" : broker.error;
}

Brokers::Broker* Brokers::broker_of(const Connection& connection) {
  for (auto& entry : brokers_) {
    if (entry.second.connection == &connection) return &entry.second;
  }
  return nullptr;
}

void Brokers::connection_up(Connection& connection) {
  Broker& broker = *broker_of(connection);
  Connection::Health& health = connection.health;
  const Time now = context_.now;
  const Duration rejoin_delay = duration_of(context_.options.rejoin_delay);
  health.welcomed_at = now;
  health.is_alone = health.is_alone && is_alone(connection);  // another may have come up since its welcome went
  if (!health.first && !health.is_alone) health.settled_at = after(now, rejoin_delay);
  if (const Time left_at = std::exchange(broker.left_at, kNever); left_at != kNever && !health.is_alone) {
    // Its other clients lost it when we did, and back off as we do: their next attempts come within this time.
    health.unused_until = now + std::min(rejoin_delay, (now - left_at) * 3 / 2 + kShortestRest);
    if (now < last_grace_until_) health.unused_until = std::min(health.unused_until, last_grace_until_);
  }
  follow_listing(broker);
  context_.log(LogLevel::kInfo, "connected to " + connection.name());
  note_id(broker, connection.state().multiplexer_id, connection.address());
  renew_spares(broker);
  if (!broker.others.empty()) {
    health.awaits_spares_until = now + kPatienceForAll;
    wake_resting();
  }
  rank();
}

void Brokers::connection_down(Connection& connection, const std::string& why) {
  const Connection::Health& health = connection.health;
  const bool was_live = health.welcomed_at != kNever;
  if (Broker* broker = broker_of(connection)) {
    const bool is_twin = connection.probe == Connection::Probe::kAnswered;
    if (is_twin) {
      context_.log(LogLevel::kInfo, connection.name() + ": " + why);
      Connection* const kept = live_to(connection.probed_id);
      if (kept != nullptr && health.first && !health.spare) kept->stand_in_for(connection);
    } else if (health.leaving) {
      broker->left_at = context_.now;
      context_.log(LogLevel::kInfo, connection.name() + " has left");
    } else if (was_live || why != broker->error) {
      context_.log(LogLevel::kWarning, kConnectionTopic, [&] {
        return (was_live ? "lost the connection to " : "cannot connect to ") + connection.name() + ": " + why;
      });
    }
    if (health.leaving || (was_live && context_.now - health.welcomed_at >= kHealthyConnection)) {
      broker->back_off = {};
    }
    broker->connection = nullptr;
    broker->error = why;
    if (!is_twin || !broker->spare_of) schedule_retry(*broker);
  }
  if (was_live) wake_resting();
  rank();
}

void Brokers::rank() {
  const Time now = context_.now;
  Rank best = Rank::kSilent;
  for (const Connection& connection : connections_) best = std::min(best, rank_of(connection, now));
  // Of those that have come back, the first is the likeliest to have its consumers.
  Time first_settles_at = kNever;
  for (const Connection& connection : connections_) {
    if (rank_of(connection, now) == Rank::kRejoined)
      first_settles_at = std::min(first_settles_at, connection.health.settled_at);
  }

  chosen_.clear();
  rank_at_ = kNever;
  for (Connection& connection : connections_) {
    if (connection.phase() != Connection::Phase::kLive) continue;
    Connection::Health& health = connection.health;
    // A short timeout makes a broker suspect by chance, and moving its keys would cost events.
    const bool seems_frozen = health.silent || (health.suspect && !connection.clock().known() &&
                                                now - connection.heard_at() > kTwoHeartbeats);
    health.avoided =
        seems_frozen && rank_of(connection, now) > best &&
        std::ranges::any_of(connections_, [&](const Connection& one) { return rank_of(one, now) == best; });
    if (rank_of(connection, now) == best && (best != Rank::kRejoined || health.settled_at == first_settles_at)) {
      chosen_.push_back(&connection);
    } else if (health.leaving) {
      health.grace_until = {};  // once passed over, for good
    }
    for (const Time change :
         {health.unused_until, health.settled_at, health.young_until, health.grace_until, health.awaits_spares_until}) {
      if (change > now) rank_at_ = std::min(rank_at_, change);
    }
  }
  context_.due_by(rank_at_);
  context_.changed = new_choice_ = true;
}

Connection* Brokers::find(const ConnectionWrapper& wrapper) {
  for (Connection& connection : connections_) {
    if (connection.wrapper() == wrapper && connection.phase() <= Connection::Phase::kLive) return &connection;
  }
  return nullptr;
}

bool Brokers::is_chosen(const Connection& connection) const {
  return std::find(chosen_.begin(), chosen_.end(), &connection) != chosen_.end();
}

bool Brokers::any_takes_new_traffic() const {
  return std::any_of(connections_.begin(), connections_.end(), takes_new_traffic);
}

bool Brokers::is_alone(const Connection& connection) const {
  return std::ranges::none_of(connections_,
                              [&](const Connection& other) { return &other != &connection && is_in_service(other); });
}

Connection* Brokers::next() {
  if (Connection* connection = next_with_room()) return connection;
  return chosen_.empty() ? nullptr : chosen_[turn_ % chosen_.size()];
}

Connection* Brokers::any_with_room() {
  for (Connection& connection : connections_) {
    if (takes_new_traffic(connection) && connection.has_room()) return &connection;
  }
  return nullptr;
}

bool Brokers::any_idle() const {
  return std::any_of(chosen_.begin(), chosen_.end(), [](const Connection* connection) { return connection->idle(); });
}

std::size_t Brokers::live_count() const {
  return std::count_if(connections_.begin(), connections_.end(),
                       [](const Connection& connection) { return connection.phase() == Connection::Phase::kLive; });
}

void Brokers::set_suspect(Connection& connection, bool suspect) {
  if (std::exchange(connection.health.suspect, suspect) || suspect) rank();
}

void Brokers::use_all_by(Time time) {
  for (Connection& connection : connections_) {
    connection.health.unused_until = std::min(connection.health.unused_until, time);
  }
  rank();
}

void Brokers::take_leaving_notice(Connection& connection, std::string_view payload) {
  LeavingNotice notice;
  if (!parse_payload(payload, notice)) return;
  connection.health.finished = connection.health.leaving;
  if (std::exchange(connection.health.leaving, true)) return;
  context_.log(LogLevel::kInfo, connection.name() + " is leaving");
  if (brokers_.size() == 1) return rank();

  for (auto& entry : brokers_) {
    entry.second.back_off = {};
    if (entry.second.connection == nullptr) context_.due_by(entry.second.retry_at = context_.now);
  }
  const Duration time_left = notice.has_seconds() ? duration_of(static_cast<float>(notice.seconds())) : kForever;
  last_grace_until_ = context_.now + std::min<Duration>(kLeavingGrace, time_left / 2);
  connection.health.grace_until = last_grace_until_;
  use_all_by(last_grace_until_);
}

void Brokers::remove_ended() {
  connections_.remove_if([](const Connection& connection) { return connection.phase() == Connection::Phase::kEnded; });
}

}  // namespace multiplexer::core
