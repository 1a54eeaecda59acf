// The turn, and what ties the engine's parts together. Under the engine's lock.
#include "client/src/engine/engine.h"

#include <algorithm>
#include <stdexcept>

namespace multiplexer::detail {
namespace {

using std::chrono::microseconds;

// A message this soon after a write belongs to a burst, and lingers. Each message that shares a linger earns the next
// one about a system call's time, so a few messages wait little, and a flood seldom wakes the io thread.
constexpr Duration kBurstGap = microseconds(20);
constexpr Duration kLingerPerMessage = microseconds(2);
constexpr Duration kLongestLinger = microseconds(400);

const ClientOptions& checked(const ClientOptions& options) {
  const auto require_time = [](float seconds, const char* name) {
    if (duration_of(seconds) == Duration::zero()) throw std::invalid_argument(std::string(name) + " must not be 0");
  };
  require_time(options.connect_attempt, "connect_attempt");
  require_time(options.heartbeat_interval, "heartbeat_interval");
  require_time(options.silence_timeout, "silence_timeout");
  return options;
}

}  // namespace

Engine::Engine(std::uint32_t type, const ClientOptions& settings)
    : options(checked(settings)),
      peer_type(type),
      instance_id(id_for(random_seed())),
      dialect(settings.legacy_checksum ? mx::proto::Dialect::kLegacy : mx::proto::Dialect::kCurrent),
      tls(settings.tls ? std::make_unique<TlsContext>(*settings.tls) : nullptr) {}

void Engine::send(const Draft& draft, const Sending& sending) {
  Duration timeout = sending.timeout;
  if (sending.may_batch && draft.is_plain_event()) {
    if (const Delivery* delivery = batcher.setting_for(draft.fields())) {
      if (delivery->batch || delivery->confirm) return batcher.add(draft, *delivery, sending.ticket);
      read_clock();
      timeout = duration_of(delivery->timeout);
    }
  }
  batcher.seal_all();
  outbox.send(draft, sending, after(now_, timeout));
}

void Engine::send_own(const MessageView& message) {
  // A peer's ping or workflow may be as large as a message can be, and then its echo is not one.
  if (closed_ || message.payload.size() + message.workflow.size() > MAX_MESSAGE_SIZE - MAX_KEY_SIZE) return;
  Draft draft(message);
  complete(draft);
  outbox.send(draft, {.preferred = message.connection, .origin = Origin::kLibrary},
              now_ + duration_of(DEFAULT_TIMEOUT));
}

TicketPtr Engine::start_flush() {
  batcher.seal_all();
  confirmer.send_owed();
  return ledger.flush();
}

void Engine::write_at(Pace pace) {
  if (pace == Pace::kNow || now_ >= linger_timer_.time()) return write_everything();
  ++gathered_;
  if (linger_timer_.time() != kNever) return;
  const Duration linger = std::max(kBurstGap, earned_linger_);
  if (read_clock() - wrote_at_ > linger) return write_everything();
  if (pace != Pace::kSharedInTurn) linger_timer_.set(now_ + linger);
}

void Engine::write_everything() {
  linger_timer_.cancel();
  if (gathered_ != 0) earned_linger_ = std::min(kLongestLinger, std::exchange(gathered_, 0) * kLingerPerMessage);
  if (inbox.in_hand() == 0) confirmer.send_owed();
  do {
    has_output_ = false;
    brokers.write_all();
    if (batcher.has_eager() && brokers.any_idle()) batcher.seal_eager();
    brokers.settle();
  } while (has_output_);
}

void Engine::process(std::span<const epoll_event> events) {
  read_clock();
  brokers.check_lookups();
  for (const epoll_event& event : events) {
    if (event.data.ptr != nullptr) static_cast<Connection*>(event.data.ptr)->on_ready(event.events);
  }
  brokers.settle();
  timers.run(now_);
  write_everything();
  // Only here, since the events of a wait that another thread's call overlaps still point at them.
  brokers.remove_ended();
  settle(Pace::kLater);
}

void Engine::observe(const Connection& connection, bool up) {
  if (const auto& observer = observers.connection) {
    defer("the connection observer", [observer, wrapper = connection.wrapper(), up] { (*observer)(wrapper, up); });
  }
}

void Engine::connection_up(Connection& connection) {
  subscription.connection_up(connection);
  brokers.connection_up(connection);
  outbox.refill(connection);
  queries.connection_up(connection);
  observe(connection, true);
}

void Engine::connection_stopped_writing(Connection& connection, const std::string& why) {
  brokers.connection_down(connection, why);
  outbox.hand_over(connection);
  if (connection.standing.welcomed_at == kNever) subscription.connection_down(connection);
}

void Engine::connection_stopped_reading(Connection& connection) {
  subscription.connection_down(connection);
  queries.connection_lost(connection);
  unconfirmed.connection_lost(connection);
  observe(connection, false);
}

void Engine::begin_shutdown() {
  queries.end_all(ThreadedClient::SHUT_DOWN);
  brokers.set_paused(false);
  brokers.lift_embargoes(now_);
  start_flush();
  write_everything();
}

void Engine::close() {
  start_flush();
  write_everything();
  closed_ = true;
  unconfirmed.drop_all();
  outbox.drop_all();
  brokers.close_all();
}

}  // namespace multiplexer::detail
