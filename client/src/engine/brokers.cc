// Reconnects, and chooses the connections for new traffic. Under the engine's lock.
#include "client/src/engine/brokers.h"

#include <algorithm>

#include "client/src/engine/engine.h"
#include "proto/reserved.h"

namespace multiplexer::detail {
namespace {

using std::chrono::milliseconds;

// A connection that ends sooner did not show the broker to be healthy, and leaves the back-off as it is.
constexpr milliseconds kHealthyConnection(1000);
// Every client that hears a leaving notice reconnects to the brokers it lacks. This is the time they get for it.
constexpr milliseconds kLeavingGrace(500);
constexpr milliseconds kShortestEmbargo(250);

// The best comes first.
enum class Rank { kSettled, kLeaving, kRejoined, kSuspect, kUnused };

Rank rank_of(const Connection& connection, Time now) {
  const Connection::Standing& standing = connection.standing;
  if (connection.phase() != Connection::Phase::kLive || now < standing.embargo_until) return Rank::kUnused;
  if (standing.leaving) return now < standing.grace_until ? Rank::kLeaving : Rank::kUnused;
  if (standing.suspect) return Rank::kSuspect;
  return now < standing.settled_at ? Rank::kRejoined : Rank::kSettled;
}

}  // namespace

Brokers::Brokers(Engine& engine) : engine_(engine), rank_timer_(engine.timers, [this] { rank(); }) {}

ConnectionWrapper Brokers::connect(const HostAndPort& target) {
  Broker& broker = brokers_[canonical(target)];
  if (broker.retry == nullptr) {
    broker.target = target;
    broker.retry = std::make_unique<Timer>(engine_.timers, [this, &broker] { attempt(broker); });
  }
  return broker.connection != nullptr ? broker.connection->wrapper() : attempt(broker);
}

ConnectionWrapper Brokers::attempt(Broker& broker) {
  broker.retry->cancel();
  Connection& connection = connections_.emplace_back(engine_, broker.target);
  connection.standing.first = !std::exchange(broker.tried, true);
  broker.connection = &connection;
  connection.start();
  return connection.wrapper();
}

void Brokers::schedule_retry(Broker& broker) {
  broker.back_off =
      std::clamp(2 * broker.back_off, duration_of(FIRST_RECONNECT_SECONDS), duration_of(RECONNECT_SECONDS));
  // Up to a quarter sooner, so that a broker's clients do not all return in the same instant.
  const Duration jitter(engine_.next_id() % (broker.back_off.count() / 4));
  broker.retry->set(engine_.now() + broker.back_off - jitter);
}

bool Brokers::disconnect(const HostAndPort& target) {
  const auto removed = brokers_.extract(canonical(target));
  if (!removed.empty() && removed.mapped().connection != nullptr) removed.mapped().connection->close();
  return !removed.empty();
}

void Brokers::close_all() {
  brokers_.clear();
  for (Connection& connection : connections_) connection.close();
  remove_ended();
}

std::string Brokers::error(const HostAndPort& target) const {
  const auto found = brokers_.find(canonical(target));
  if (found == brokers_.end()) return "the client was not given this broker";
  const Broker& broker = found->second;
  if (broker.connection != nullptr && broker.connection->phase() == Connection::Phase::kLive) return {};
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
  Connection::Standing& standing = connection.standing;
  const Time now = engine_.now();
  const Duration rejoin_delay = duration_of(engine_.options.rejoin_delay);
  standing.welcomed_at = now;
  if (!standing.first) standing.settled_at = after(now, rejoin_delay);
  if (const Time left_at = std::exchange(broker.left_at, kNever); left_at != kNever) {
    // Its other clients lost it when we did, and back off as we do: their next attempts come within this time.
    standing.embargo_until = now + std::min(rejoin_delay, (now - left_at) * 3 / 2 + kShortestEmbargo);
    if (now < last_grace_until_) standing.embargo_until = std::min(standing.embargo_until, last_grace_until_);
  }
  log_line(LogLevel::kInfo, "connected to " + connection.name());
  rank();
}

void Brokers::connection_down(Connection& connection, const std::string& why) {
  if (Broker* broker = broker_of(connection)) {
    const Connection::Standing& standing = connection.standing;
    const bool was_live = standing.welcomed_at != kNever;
    if (standing.leaving) {
      broker->left_at = engine_.now();
      log_line(LogLevel::kInfo, connection.name() + " has left");
    } else if (was_live || why != broker->error) {
      engine_.lines.note(kConnectionLine, LogLevel::kWarning, [&] {
        return (was_live ? "lost the connection to " : "cannot connect to ") + connection.name() + ": " + why;
      });
    }
    if (standing.leaving || (was_live && engine_.now() - standing.welcomed_at >= kHealthyConnection)) {
      broker->back_off = {};
    }
    broker->connection = nullptr;
    broker->error = why;
    schedule_retry(*broker);
  }
  rank();
}

void Brokers::rank() {
  const Time now = engine_.now();
  const bool had_none = chosen_.empty();
  Rank best = Rank::kSuspect;
  for (const Connection& connection : connections_) best = std::min(best, rank_of(connection, now));

  chosen_.clear();
  rank_timer_.cancel();
  for (Connection& connection : connections_) {
    if (connection.phase() != Connection::Phase::kLive) continue;
    Connection::Standing& standing = connection.standing;
    if (rank_of(connection, now) == best) {
      chosen_.push_back(&connection);
    } else if (standing.leaving) {
      standing.grace_until = {};  // once passed over, for good
    }
    for (const Time change : {standing.embargo_until, standing.settled_at, standing.grace_until}) {
      if (change > now) rank_timer_.set_if_sooner(change);
    }
  }
  engine_.note_progress();
  if (had_none && !chosen_.empty()) engine_.outbox.release_held(*chosen_.front());
  for (Connection* connection : chosen_) engine_.outbox.refill(*connection);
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

bool Brokers::takes_new_traffic(const Connection& connection) {
  return connection.phase() == Connection::Phase::kLive &&
         (!connection.standing.leaving || connection.standing.grace_until != Time());
}

bool Brokers::any_takes_new_traffic() const {
  return std::any_of(connections_.begin(), connections_.end(), takes_new_traffic);
}

Connection* Brokers::next() {
  if (Connection* connection = next_with_room()) return connection;
  return chosen_.empty() ? nullptr : chosen_[turn_];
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

void Brokers::suspect(Connection& connection) {
  connection.standing.suspect = true;
  rank();
}

void Brokers::lift_embargoes(Time by) {
  for (Connection& connection : connections_) {
    connection.standing.embargo_until = std::min(connection.standing.embargo_until, by);
  }
  rank();
}

void Brokers::take_leaving_notice(Connection& connection, std::string_view payload) {
  LeavingNotice notice;
  if (!parse_payload(payload, notice) || std::exchange(connection.standing.leaving, true)) return;
  log_line(LogLevel::kInfo, connection.name() + " is leaving");
  any_leaving_ = true;
  if (brokers_.size() == 1) return rank();

  for (auto& entry : brokers_) {
    entry.second.back_off = {};
    if (entry.second.connection == nullptr) entry.second.retry->set(engine_.now());
  }
  const Duration time_left = notice.has_seconds() ? duration_of(static_cast<float>(notice.seconds())) : kForever;
  last_grace_until_ = engine_.now() + std::min<Duration>(kLeavingGrace, time_left / 2);
  connection.standing.grace_until = last_grace_until_;
  lift_embargoes(last_grace_until_);
}

void Brokers::settle_connections() {
  while (std::exchange(any_broken_, false)) {
    for (Connection& connection : connections_) connection.check_broken();
  }
  any_leaving_ = false;
  for (Connection& connection : connections_) {
    if (connection.phase() != Connection::Phase::kLive || !connection.standing.leaving || connection.state().left) {
      continue;
    }
    if (takes_new_traffic(connection) || !connection.idle() || engine_.queries.use(connection) ||
        engine_.unconfirmed.use(connection)) {
      any_leaving_ = true;
      continue;
    }
    connection.state().left = true;
    engine_.outbox.send_control(connection, mx::proto::message_type::kLeavingDone, {});
    connection.write();
  }
}

void Brokers::set_paused(bool paused) {
  if (std::exchange(paused_, paused) == paused) return;
  for (Connection& connection : connections_) connection.update_interest();
}

void Brokers::write_all() {
  for (Connection& connection : connections_) {
    if (!connection.idle()) connection.write();
  }
}

std::shared_ptr<Lookup> Brokers::look_up(const HostAndPort& target) {
  return lookups_.emplace_back(std::make_shared<Lookup>(target, engine_.options.resolver, engine_.poller));
}

void Brokers::check_lookups() {
  if (lookups_.empty()) return;
  for (Connection& connection : connections_) connection.check_lookup();
  std::erase_if(lookups_, [](const auto& lookup) { return lookup.use_count() == 1 && lookup->done(); });
}

void Brokers::remove_ended() {
  connections_.remove_if([](const Connection& connection) { return connection.phase() == Connection::Phase::kEnded; });
}

}  // namespace multiplexer::detail
