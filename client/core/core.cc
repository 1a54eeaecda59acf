// The turn, and what ties the core's parts together: the changes of a connection, and the shutdown.
#include "client/core/core.h"

#include <algorithm>
#include <stdexcept>

#include "lib/fork.h"
#include "multiplexer/errors.h"
#include "proto/reserved.h"

namespace multiplexer::core {
namespace {

using Phase = Connection::Phase;

// A shutdown waits no longer for more of what was routed to this client.
constexpr Duration kConsumersPause = std::chrono::seconds(1);

const ClientOptions& checked(const ClientOptions& options) {
  const auto require_time = [](float seconds, const char* name) {
    if (duration_of(seconds) == Duration::zero()) throw std::invalid_argument(std::string(name) + " must not be 0");
  };
  require_time(options.connect_attempt, "connect_attempt");
  require_time(options.heartbeat_interval, "heartbeat_interval");
  require_time(options.silence_timeout, "silence_timeout");
  if (std::max(options.name.size(), options.identity.size()) > mx::proto::kMaxPeerTextBytes) {
    throw std::invalid_argument("a name or an identity must be at most " +
                                std::to_string(mx::proto::kMaxPeerTextBytes) + " bytes");
  }
  return options;
}

}  // namespace

Context::Context(const Clock& time, std::uint32_t type, const ClientOptions& settings, std::uint64_t seed)
    : clock(time),
      options(checked(settings)),
      peer_type(type),
      dialect(settings.legacy_checksum ? mx::proto::Dialect::kLegacy : mx::proto::Dialect::kCurrent),
      random_counter(seed) {}

void Core::turn(std::span<const Readiness> ready) {
  context_.read_clock();
  prolong_shutdown();
  for (Connection& connection : brokers_.connections()) {
    for (const Readiness& readiness : ready) {
      if (readiness.link == connection.id()) connection.note_ready(readiness);
    }
    if (connection.phase() >= Phase::kGreeting) continue;
    if (const Lookup::Result* found = connection.found()) brokers_.take_addresses(connection, *found);
    if (brokers_.clear_to_greet(connection) && connection.establish()) subscription_.send_welcome(connection);
  }
  update_flow();
  for (Connection& connection : brokers_.connections()) read(connection);
  note_backlog();
  settle();
  if (context_.now >= context_.due) check_time();
  snapshots_.update();
  if (conflater_.is_on()) conflater_.update(std::ranges::none_of(brokers_.connections(), &Connection::readable));
  snapshots_.tell_complete(backlog_.consumed());
  if (!names_.empty()) follow_names();
  update_flow();
  write();
  brokers_.remove_ended();
  for (Connection& connection : brokers_.connections()) {
    if (connection.readable() && flow_.may_read(connection)) context_.due_by(context_.now);
    if (connection.awaits_other && brokers_.clear_to_greet(connection)) context_.due_by(context_.now);
  }
}

void Core::note_backlog() {
  if (!backlog_.empty() || flow_.behind()) consuming_until_ = context_.now + kConsumersPause;
}

void Core::read(Connection& connection) {
  // Once, so that the program has its turn. But on to the end of the stream, if it is there: a heartbeat ahead of it
  // must not let a write go to a dead broker.
  while (connection.readable() && flow_.may_read(connection) && connection.read()) {
    if (connection.phase() == Phase::kGreeting) {
      connection.take_frames([&](std::string_view body) { return take_welcome(connection, body), false; });
    }
    if (connection.phase() != Phase::kGreeting) {
      brokers_.note_heard(connection);
      inbox_.take_frames(connection);
      any_leaving_ = any_leaving_ || (connection.health.leaving && !connection.state().left);
      follow_choice();
    }
    if (!connection.hung_up() || (connection.failure() && !connection.failure()->of_write)) return;
  }
}

void Core::take_welcome(Connection& connection, std::string_view body) {
  mx::proto::Envelope envelope;
  WelcomeMessage welcome;
  if (!context_.parser.read(body, envelope) || envelope.type != mx::proto::message_type::kWelcome ||
      !parse_payload(envelope.message, welcome) || welcome.type() != mx::proto::peer_type::kMultiplexer) {
    return connection.fail("its first frame is not a broker's welcome");
  }
  if (connection.probe == Connection::Probe::kDue) {
    connection.probe = Connection::Probe::kAnswered;
    connection.probed_id = welcome.id();
    return connection.fail("this client has that broker under another address");  // or else take_failure() goes on
  }
  connection.take_welcome(welcome);
  if (welcome.has_freshness()) {
    snapshots_.take_freshness(connection, welcome.freshness());
    snapshots_.expect_from(connection);
    // A snapshot comes before the program can have asked for a message.
    if (snapshots_.has_types()) flow_.set_unattended(false);
  } else {
    snapshots_.gather_types();
  }
  subscription_.connection_up(connection);
  brokers_.connection_up(connection);
  if (brokers_.several_given()) slots_.note_several();
  follow_choice();
  outbox_.refill(connection);
  queries_.connection_up(connection);
  context_.tell(Event::CONNECTED).connection = connection.wrapper();
  gaps_.connection_up(connection, welcome);
}

void Core::check_time() {
  outbox_.write_all();  // first, since what a link takes now is progress
  context_.due = kNever;
  brokers_.check_time();
  follow_choice();
  mover_.update();
  settle();
  batcher_.check_time();
  outbox_.check_time();
  unconfirmed_.check_time();
  confirmer_.check_time();
  queries_.check_time();
  follow_choice();
  ledger_.check_time();
  if (stopping() && !closed()) context_.due_by(*shutdown_deadline_);
  if (withdrawing()) context_.due_by(consuming_until_);
}

void Core::follow_names() {
  names_.update();
  follow_choice();
}

void Core::follow_choice() {
  if (!brokers_.take_new_choice()) return;
  outbox_.refill_chosen();
  mover_.update();
  for (Connection& connection : brokers_.connections()) {
    if (!connection.live() || !connection.health.avoided) continue;
    outbox_.hand_over(connection, brokers_.next());
    unconfirmed_.connection_lost(connection);
  }
}

void Core::write() {
  if (backlog_.empty()) confirmer_.send_owed();
  do {
    outbox_.write_all();
    if (batcher_.has_eager() && brokers_.any_idle()) batcher_.seal_eager();
    settle();
  } while (context_.has_output);
  subscription_.tell_acknowledged(backlog_.consumed());
}

void Core::settle_connections() {
  while (std::exchange(context_.has_failures, false)) {
    for (Connection& connection : brokers_.connections()) {
      if (connection.failure()) take_failure(connection);
    }
  }
  if (any_leaving_) finish_leaving();
}

void Core::take_failure(Connection& connection) {
  const Connection::Failure failure = *connection.failure();
  if (connection.phase() > Phase::kGreeting) {
    return end(connection, failure.of_write && connection.live() ? Phase::kBroken : Phase::kEnded, failure.why);
  }
  if (connection.probe == Connection::Probe::kAnswered) {
    if (!brokers_.has(connection.probed_id)) {
      connection.probe = Connection::Probe::kPassed;
      return connection.try_same_address();
    }
    if (brokers_.take_twin(connection)) return end(connection, Phase::kEnded, failure.why);
  }
  connection.greets_cautiously = subscription_.suspects_filters(connection);
  if (connection.greets_cautiously) {
    connection.try_same_address();
  } else if (!connection.try_next_address()) {
    return end(connection, Phase::kEnded, failure.why);
  }
  subscription_.connection_down(connection);
}

// A broker that leaves is told when nothing of this client's is left there.
void Core::finish_leaving() {
  any_leaving_ = false;
  for (Connection& connection : brokers_.connections()) {
    if (!connection.live() || !connection.health.leaving || connection.state().left) continue;
    if (Brokers::takes_new_traffic(connection) || !connection.idle() || queries_.use(connection) ||
        unconfirmed_.use(connection)) {
      any_leaving_ = true;
      continue;
    }
    connection.state().left = true;
    connection.push_control(mx::proto::message_type::kLeavingDone, {});
    outbox_.write(connection);
  }
}

// `why` is empty when the program asked for the end.
void Core::end(Connection& connection, Phase phase, const std::string& why) {
  const Phase before = connection.phase();
  if (before == Phase::kClosing) {
    outbox_.report_lost(connection.give_up_unacknowledged(),
                        stopping() ? DropReason::SHUT_DOWN : DropReason::CONNECTION_LOST);
  }
  connection.enter(phase);
  context_.changed = true;
  if (before <= Phase::kLive) {
    brokers_.connection_down(connection, why);
    follow_choice();
    outbox_.hand_over(connection, brokers_.next());
  }
  if (before < Phase::kClosing && phase >= Phase::kClosing) {
    subscription_.connection_down(connection);
    queries_.connection_lost(connection);
    unconfirmed_.connection_lost(connection);
    if (before >= Phase::kLive) context_.tell(Event::DISCONNECTED).connection = connection.wrapper();
    if (!why.empty()) gaps_.connection_lost(connection, before >= Phase::kLive);
  }
  if (phase == Phase::kEnded && connection.dropped_while_closing != 0) {
    context_.log(LogLevel::kWarning, "dropped " + std::to_string(connection.dropped_while_closing) +
                                         " messages that came from " + connection.name() +
                                         " while the connection closed");
  }
}

// The polite close; one that is not established is simply ended.
void Core::close(Connection& connection) {
  if (connection.phase() >= Phase::kClosing) return;
  if (!connection.live()) return end(connection, Phase::kEnded, {});
  outbox_.write(connection);
  connection.end_output(shutdown_deadline_.value_or(context_.now), closes_patiently_);
  end(connection, Phase::kClosing, {});
}

ConnectionWrapper Core::connect(const HostAndPort& target) {
  context_.read_clock();
  if (FollowedNames::is_one(target)) {
    slots_.note_several();
    return names_.follow(target);
  }
  const Connection& connection = brokers_.connect(target);
  if (brokers_.several_given()) slots_.note_several();
  return connection.wrapper();
}

bool Core::disconnect(const HostAndPort& target) {
  context_.read_clock();
  const std::optional<std::vector<HostAndPort>> addresses = names_.forget(target);
  if (!addresses) {
    for (const HostAndPort& spare : brokers_.spares_of(target)) forget_broker(spare);
    return forget_broker(target);
  }
  for (const HostAndPort& address : *addresses) forget_broker(address);
  return true;
}

bool Core::forget_broker(const HostAndPort& target) {
  const std::optional<Connection*> connection = brokers_.forget(target);
  gaps_.forget(target);
  if (connection && *connection != nullptr) close(**connection);
  return connection.has_value();
}

void Core::check_handles(const LanePtr* lane, const ConnectionWrapper* connection) const {
  const auto check = [this](const ConnectionWrapper& wrapper) {
    const ConnectionState* state = Access::state(wrapper);
    if (state == nullptr || state->client_id == context_.instance_id) return;
    if (state->fork_generation != mx::fork_generation()) throw UsedAfterFork();
    throw std::invalid_argument("the lane or connection is another client's");
  };
  if (lane != nullptr) {
    (*lane)->pinned();  // throws in a forked child
    check(Access::held(**lane));
  }
  if (connection != nullptr) check(*connection);
}

// Frames that wait can pin blocks that are otherwise spent. Those that are spare, being filled, or written and not
// yet acknowledged are no reason to wait.
bool Core::has_room_after_all(std::size_t held, std::size_t bytes) const {
  constexpr std::size_t kBlocksOfAConnection = 32;
  const std::size_t free_blocks = OutputBlocks::kKeptBlocks + kBlocksOfAConnection * brokers_.connections().size();
  return held + bytes <= bound_ && output_memory() <= bound_ + free_blocks * OutputBlocks::kBlockBytes;
}

void Core::release() {
  batcher_.seal_all();
  confirmer_.send_owed();
}

void Core::drop_for_want_of_room(const Draft& draft, Token token) {
  ledger_.report_drop(draft.fields().id, draft.fields().type, DropReason::NO_ROOM);
  ledger_.tell_end(token, false);
}

void Core::set_delivery(std::uint32_t type, const std::optional<std::string>& key,
                        const std::optional<Delivery>& delivery) {
  check_delivery(type, key, delivery.value_or(Delivery()));
  batcher_.set(type, key, delivery);
}

void Core::flush(Token token, Duration timeout, bool failed) {
  if (closed()) return ledger_.tell_end(token, shutdown_flushed());
  const std::uint64_t dropped_before = ledger_.dropped();
  context_.read_clock();
  release();
  write();
  ledger_.flush(token, timeout, failed || ledger_.dropped() != dropped_before);
}

void Core::query(const Draft& request, const Asking& asking) {
  batcher_.seal_all();
  queries_.start(request, asking);
  // A backlog may be in the way of the reply.
  for (const Connection& connection : brokers_.connections()) {
    if (connection.readable()) context_.due_by(context_.now);
  }
}

void Core::confirm(std::uint64_t producer, std::uint64_t number, Confirmed outcome) {
  confirmer_.owe(producer, number, outcome);
  if (backlog_.empty() && confirmer_.owed() != 0) context_.has_output = true;
}

void Core::refuse_backlog() {
  context_.read_clock();
  note_backlog();
  for (; !backlog_.empty(); consume(1)) inbox_.refuse(backlog_.front().front());
}

void Core::begin_shutdown(Duration timeout) {
  if (stopping()) return;
  shutdown_deadline_ = after(context_.read_clock(), timeout);
  context_.due_by(context_.now);
  closes_patiently_ = timeout == duration_of(CLOSE_FLUSH_SECONDS);
  dropped_before_shutdown_ = ledger_.dropped();
  context_.changed = true;
  queries_.end_all(Event::SHUT_DOWN);
  mover_.stop_spreading();
  brokers_.use_all_by(context_.now);
  follow_choice();
  release();
  write();
}

// A broker of the legacy dialect may never answer.
bool Core::withdraw() {
  if (!stopping() || withdrawn_ || closed() || shutdown_overdue()) return false;
  note_backlog();
  if (context_.arrived == 0 && context_.now >= consuming_until_) return false;
  withdrawn_ = true;
  consuming_until_ = context_.now + kConsumersPause;
  if (!context_.options.legacy_checksum) subscription_.withdraw();
  context_.due_by(context_.now);
  return true;
}

bool Core::stop_taking(Duration grace) {
  if (!withdrawn_ || closed() || std::exchange(stopped_taking_, true)) return false;
  inbox_.give_up_arrivals();
  flow_.set_unattended(true);
  shutdown_deadline_ = std::max(shutdown_deadline_.value_or(context_.now), context_.now + grace);
  context_.due_by(context_.now);
  return true;
}

void Core::take_no_more() {
  withdraw();
  if (!stop_taking(Duration::zero()) && !inbox_.refusing()) inbox_.give_up_arrivals();
  flow_.set_paused(false);
}

void Core::give_up_from(std::uint64_t position) {
  backlog_.for_each_from(position, [this](const MessageView& message, std::uint64_t) { inbox_.give_up(message); });
}

void Core::drop_backlog() {
  if (backlog_.empty()) return;
  note_backlog();
  stop_taking(duration_of(CLOSE_READ_SECONDS));
  for (; !backlog_.empty(); consume(1)) inbox_.give_up(backlog_.front().front());
  if (closed()) inbox_.log_given_up();
  context_.due_by(context_.now);
}

// Letting held events go early would make consumers discard their backlog. The mover has its own patience.
void Core::prolong_shutdown() {
  if (stopping() && closes_patiently_ && outbox_.holds_for_a_move())
    shutdown_deadline_ = context_.now + duration_of(CLOSE_FLUSH_SECONDS);
}

void Core::continue_shutdown() {
  if (!stopping() || closed()) return;
  release();
  write();
  prolong_shutdown();
  if ((ledger_.entries() != 0 || withdrawing()) && !has_no_broker() && !shutdown_overdue()) return;
  inbox_.log_given_up();
  context_.closed = context_.changed = true;
  unconfirmed_.drop_all();
  outbox_.drop_all();
  subscription_.end_all();
  names_.forget_all();
  brokers_.forget_all();
  for (Connection& connection : brokers_.connections()) close(connection);
  brokers_.remove_ended();
  context_.due_by(context_.now);  // what was left unread is read now
}

}  // namespace multiplexer::core
