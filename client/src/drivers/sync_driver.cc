// A SyncClient's loop, and its calls that wait. The thread that owns the client.
#include "client/src/drivers/sync_driver.h"

#include <stdexcept>

namespace multiplexer::detail {
namespace {

// How long after a turn a call may go without another. A send must see a connection's end before it writes there; a
// receive with messages in hand must only keep the heartbeats going.
constexpr Duration kFreshForSending = std::chrono::microseconds(50);
constexpr Duration kFreshForReceiving = std::chrono::milliseconds(1);

class Counted {
 public:
  explicit Counted(unsigned& count) : count_(++count) {}
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { --count_; }

 private:
  unsigned& count_;
};

}  // namespace

SyncDriver::SyncDriver(std::uint32_t peer_type, const ClientOptions& options) : Driver(peer_type, options) {
  engine_.queries.pass_late_replies();
}

std::shared_ptr<SyncDriver> SyncDriver::of(const Client& client) {
  return std::static_pointer_cast<SyncDriver>(Access::driver(client));
}

void SyncDriver::share_service(std::shared_ptr<asio::io_context> service) {
  if (service == nullptr) throw std::invalid_argument("the io_context to share is null");
  service_ = std::make_unique<SharedService>(std::move(service), engine_.poller.descriptor(), [this] {
    const auto alive = shared_from_this();
    step(false);
    run_callbacks();
  });
}

void SyncDriver::enter() {
#ifndef NDEBUG
  if (owner_ != std::this_thread::get_id()) {
    throw AssertionError("a SyncClient was called from a thread that does not own it; see bind_to_current_thread()");
  }
#endif
}

void SyncDriver::leave(Pace pace) { engine_.settle(bursts_ != 0 || pace == Pace::kLater ? Pace::kLater : Pace::kNow); }

void SyncDriver::begin_call() {
  check_process();
  enter();
  engine_.read_clock();
}

void SyncDriver::check_may_read(const char* call) const {
  if (callbacks_running_ == 0 && queries_ == 0) return;
  throw std::logic_error(std::string(call) + " from a SyncClient's callback would take what its caller waits for");
}

void SyncDriver::begin_burst() {
  begin_call();
  catch_up(kFreshForSending);
  ++bursts_;
}

void SyncDriver::end_burst() {
  --bursts_;
  if (orphaned()) return;
  engine_.read_clock();
  leave(Pace::kNow);
}

// Turns at least once before it gives up, so that a call that may not wait still takes what is ready.
template <typename Done>
bool SyncDriver::run_until(Time deadline, Done done) {
  for (bool turned = false;; turned = true) {
    engine_.write_everything();
    run_callbacks();
    if (done()) return true;
    const bool over = engine_.now() >= deadline;
    if (over && turned) return false;
    if (!over) engine_.poller.wake_by(deadline);
    engine_.settle(Pace::kNow);
    turn(!over && engine_.callbacks.empty() && !done());
  }
}

// True when there are callbacks, and this call may run them.
bool SyncDriver::turn_if_stale(Duration fresh_for) {
  if (callbacks_running_ != 0 || bursts_ != 0) return false;
  if (engine_.now() - turned_at_ >= fresh_for || engine_.timers.due(engine_.now())) turn(false);
  return !engine_.callbacks.empty();
}

void SyncDriver::catch_up(Duration fresh_for) {
  if (turn_if_stale(fresh_for)) run_callbacks();
}

void SyncDriver::turn(bool block) {
  if (service_ == nullptr) return step(block);
  limit_unread();
  service_->run(block);
  turned_at_ = engine_.read_clock();
}

void SyncDriver::step(bool block) {
  limit_unread();
  Poller::Events events;
  engine_.process(engine_.poller.wait(events, block, busy_poll_));
  turned_at_ = engine_.now();
}

// A backlog stays with the brokers, unless what the client waits for may be behind it or nobody will ever take it.
void SyncDriver::limit_unread() {
  const bool full = engine_.inbox.unread.size() >= MAX_UNREAD_MESSAGES;
  const bool must_read = !receives_ || awaits_reply_ || (flushes_ != 0 && engine_.unconfirmed.records() != 0);
  engine_.brokers.set_paused(full && !must_read);
  const char* const when_full = full && must_read ? "too many messages are unread" : nullptr;
  engine_.inbox.set_discarding(awaits_reply_ ? "it is not the reply that the query waits for" : when_full);
}

void SyncDriver::run_callbacks() {
  if (engine_.callbacks.empty()) return;
  const Counted running(callbacks_running_);
  engine_.callbacks.run(engine_.lines, engine_.observers.drop);
  engine_.read_clock();
}

bool SyncDriver::run_acknowledged() {
  if (!engine_.subscription.any_acknowledged()) return false;
  const Counted running(callbacks_running_);
  for (const auto& acknowledged : engine_.subscription.take_acknowledged()) {
    if (acknowledged && !stopping_) call_guarded(engine_.lines, "an `acknowledged` callback", acknowledged);
  }
  return true;
}

ConnectionWrapper SyncDriver::connect(const HostAndPort& target) {
  begin_call();
  catch_up(kFreshForSending);
  check_open();
  return Visit(*this)->brokers.connect(target);
}

bool SyncDriver::wait_for_connection(const ConnectionWrapper& connection, float timeout) {
  begin_call();
  check_own(nullptr, &connection);
  run_until(deadline_in(timeout), [&] { return connection.connected() || !connection; });
  return connection.connected();
}

// False when nothing may take the message. It moves to `copy` if callbacks run, since they may change the original.
bool SyncDriver::prepare(Draft& draft, const Sending& sending, std::string& copy) {
  begin_call();
  check_own(sending.lane.get(), sending.preferred);
  engine_.complete(draft);
  const Delivery* delivery =
      sending.may_batch && draft.is_plain_event() ? engine_.batcher.setting_for(draft.fields()) : nullptr;
  const bool only_joins =
      delivery != nullptr && delivery->batch && delivery->max_delay > 0 && turned_at_ > engine_.wrote_at();
  if (turn_if_stale(only_joins ? kForever : kFreshForSending)) {
    draft.move_to(copy);
    run_callbacks();
  }
  return !engine_.closed() && (sending.lane == nullptr || !sending.lane->closed());
}

TicketPtr SyncDriver::place(const Draft& draft, Sending&& sending) {
  if (sending.ticket == nullptr) sending.ticket = std::make_shared<Ticket>();
  engine_.send(draft, sending);
  leave(Pace::kNow);
  return std::move(sending.ticket);
}

void SyncDriver::send(Draft& draft, Sending&& sending) {
  const auto alive = shared_from_this();
  std::string copy;
  if (!prepare(draft, sending, copy)) return check_open();
  engine_.send(draft, sending);
  leave(Pace::kNow);
}

TicketPtr SyncDriver::queue(Draft& draft, Sending&& sending) {
  std::string copy;
  return prepare(draft, sending, copy) ? place(draft, std::move(sending)) : nullptr;
}

TicketPtr SyncDriver::schedule(Draft& draft, Sending&& sending) {
  std::string copy;
  return prepare(draft, sending, copy) && engine_.brokers.any_takes_new_traffic() ? place(draft, std::move(sending))
                                                                                  : nullptr;
}

TicketPtr SyncDriver::schedule_when_connected(Draft& draft, Sending&& sending) {
  std::string copy;
  prepare(draft, sending, copy);
  const Brokers& brokers = engine_.brokers;
  if (copy.empty()) draft.move_to(copy);
  const Time deadline = after(engine_.now(), sending.timeout);
  run_until(deadline, [&] { return brokers.any_takes_new_traffic() || (deadline == kNever && brokers.none_given()); });
  if (!brokers.any_takes_new_traffic()) throw NotConnected();
  if (deadline != kNever) sending.timeout = std::max(deadline - engine_.now(), Duration::zero());
  return place(draft, std::move(sending));
}

ConnectionWrapper SyncDriver::send_and_wait(Draft& draft, Sending&& sending, float timeout) {
  std::string copy;
  if (!prepare(draft, sending, copy)) throw NotConnected();
  const Brokers& brokers = engine_.brokers;
  const Time deadline = after(engine_.now(), duration_of(timeout));
  sending.timeout = brokers.none_given() ? Duration::zero() : with_room_grace(timeout);
  const bool pinned = sending.lane != nullptr && sending.lane->pinned();
  const TicketPtr ticket = place(draft, std::move(sending));
  if (duration_of(timeout) != Duration::zero()) {
    run_until(deadline, [&] { return ticket->state != Ticket::kPending || brokers.none_given(); });
    if (ticket->state == Ticket::kWritten) return ticket->connection;
  }
  const bool lost_with_lane = pinned && ticket->state == Ticket::kLost && engine_.now() < deadline;
  if (lost_with_lane || !brokers.any_takes_new_traffic()) throw NotConnected();
  throw OperationTimedOut();
}

void SyncDriver::flush(float timeout, const std::function<bool()>& done) {
  begin_call();
  const Counted flushing(flushes_);
  catch_up(kFreshForSending);
  engine_.start_flush();
  run_until(deadline_in(timeout), [&] { return done() || engine_.brokers.none_given(); });
}

bool SyncDriver::flush_all(float timeout) {
  begin_call();
  const std::uint64_t dropped_before = engine_.ledger.dropped();
  catch_up(kFreshForSending);
  const TicketPtr ticket = engine_.start_flush();
  const bool none_overdue = engine_.ledger.dropped() == dropped_before;  // those went before the ticket began
  flush(timeout, [&] { return ticket->state != Ticket::kPending; });
  return none_overdue && ticket->state == Ticket::kWritten;
}

IncomingMessage SyncDriver::query(QueryRequest&& request) {
  begin_call();
  check_may_read("a query");
  check_own(request.lane.get(), &request.preferred);
  catch_up(kFreshForSending);
  if (stopping_ || engine_.brokers.none_given()) throw NotConnected();
  if (!engine_.inbox.refusing()) engine_.inbox.discard_unread("it is not the reply that the query waits for");

  const Counted querying(queries_);
  std::optional<QueryResult> result;
  awaits_reply_ = true;
  request.on_end = [this, &result](QueryResult&& ended) {
    result = std::move(ended);
    awaits_reply_ = false;
    engine_.inbox.set_discarding(nullptr);  // what follows the reply in the same read is for a later receive
  };
  engine_.queries.start(std::move(request));
  try {
    run_until(kNever, [&] { return result || engine_.brokers.none_given(); });
  } catch (...) {  // from another's handler in the shared io_context
    engine_.queries.end_all(ThreadedClient::SHUT_DOWN);
    throw;
  }
  engine_.queries.end_all(ThreadedClient::NOT_CONNECTED);
  return std::move(*result).check();
}

std::optional<Arrival> SyncDriver::receive(float timeout, bool end_on_acknowledgement) {
  begin_call();
  check_may_read("a receive");
  receives_ = true;
  const Time deadline = after(engine_.now(), duration_of(timeout));
  const Fifo<Arrival>& unread = engine_.inbox.unread;
  bool was_holding = engine_.outbox.held_for_a_connection() != 0;
  bool ended = false;
  const auto done = [&] {
    const bool stopped_holding =
        std::exchange(was_holding, engine_.outbox.held_for_a_connection() != 0) && !was_holding;
    if (run_acknowledged() || stopped_holding) ended = end_on_acknowledgement;
    return ended || !unread.empty() || (deadline == kNever && engine_.brokers.none_given());
  };
  if (!unread.empty()) catch_up(kFreshForReceiving);
  if (!done() && !run_until(deadline, done)) return std::nullopt;
  if (ended) return std::nullopt;
  if (unread.empty()) throw NotConnected();
  return take_unread();
}

std::optional<Arrival> SyncDriver::take_unread() {
  if (engine_.inbox.unread.empty()) return std::nullopt;
  engine_.inbox.note_handled(1);
  return engine_.inbox.unread.take();
}

void SyncDriver::stop(Duration timeout) {
  begin_call();
  if (std::exchange(stopping_, true)) return;
  const Counted flushing(flushes_);
  if (timeout != Duration::zero()) turn(false);  // or the last messages could go to a broker that has long closed
  engine_.begin_shutdown();
  run_until(after(engine_.now(), timeout), [&] { return timeout == Duration::zero() || engine_.flushed(); });
  engine_.close();
  run_until(kNever, [&] { return engine_.brokers.all_closed() && engine_.callbacks.empty(); });
  service_.reset();
  const Observers released = std::exchange(engine_.observers, {});
  engine_.subscription.take_acknowledged(true);
}

}  // namespace multiplexer::detail
