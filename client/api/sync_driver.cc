// A SyncClient's loop, and its calls that wait. The thread that owns the client.
#include "client/api/sync_driver.h"

#include <stdexcept>

namespace multiplexer::detail {
namespace {

using core::Draft;
using core::Duration;
using core::duration_of;
using core::kNever;
using core::Sending;
using core::Time;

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
  core_.queries().pass_late_replies();
  core_.flow().set_unattended(true);
}

std::shared_ptr<SyncDriver> SyncDriver::of(const Client& client) {
  return std::static_pointer_cast<SyncDriver>(Access::driver(client));
}

void SyncDriver::share_service(std::shared_ptr<asio::io_context> service) {
  if (service == nullptr) throw std::invalid_argument("the io_context to share is null");
  service_ = std::make_unique<SharedService>(std::move(service), poller().descriptor(), [this] {
    const auto alive = shared_from_this();
    step(false);
    run_due_callbacks();
  });
}

void SyncDriver::enter() {
#ifndef NDEBUG
  if (embedder_ == nullptr && owner_ != std::this_thread::get_id()) {  // an embedder keeps threads apart itself
    throw AssertionError("a SyncClient was called from a thread that does not own it; see bind_to_current_thread()");
  }
#endif
}

void SyncDriver::leave(Pace pace) {
  if (core_.has_output() && bursts_ == 0 && pace != Pace::kLater) core_.write();
  core_.settle();
  announce();
}

void SyncDriver::announce() {
  if (core_.take_changed() || needs_summary()) {
    take_notices();
    write_lines(lines_due_);
  }
  if (service_ != nullptr) poller().wake_by(next_turn_at());
}

void SyncDriver::begin_call() {
  check_process();
  enter();
  core_.read_clock();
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
  if (!orphaned()) leave(Pace::kNow);
}

// Turns at least once before it gives up, so that a call that may not wait still takes what is ready.
template <typename Done>
bool SyncDriver::run_until(Time deadline, Done done) {
  for (bool turned = false;; turned = true) {
    core_.write();
    announce();
    run_due_callbacks();
    if (Embedder* const embedder = embedder_) embedder->check();
    if (done()) return true;
    const bool over = core_.now() >= deadline;
    if (over && turned) return false;
    if (!over) poller().wake_by(deadline);
    turn(!over && callbacks_.empty() && !core_.has_output());
  }
}

// Gives up at once when no connection can come. If `patient`, it goes on while a full connection makes progress.
template <typename Done>
void SyncDriver::await_write(Time deadline, bool patient, Done done) {
  while (!run_until(deadline, [&] { return done() || core_.has_no_broker(); })) {
    deadline = core_.context().held_back_at + core::kDefaultTimeout;
    if (!patient || deadline <= core_.now()) return;
  }
}

// True when there are callbacks, and this call may run them.
bool SyncDriver::turn_if_stale(Duration fresh_for) {
  if (callbacks_running_ != 0 || bursts_ != 0) return false;
  if (core_.now() - turned_at_ >= fresh_for || next_turn_at() <= core_.now()) turn(false);
  return !callbacks_.empty();
}

void SyncDriver::catch_up(Duration fresh_for) {
  if (turn_if_stale(fresh_for)) run_due_callbacks();
}

void SyncDriver::turn(bool block) {
  block = block && next_turn_at() > core_.now();
  if (block) poller().wake_by(next_turn_at());
  if (service_ == nullptr) return step(block);
  service_->run(block);
  turned_at_ = core_.read_clock();
  if (next_turn_at() <= turned_at_) step(false);
}

void SyncDriver::step(bool block) {
  links::Poller::Ready storage;
  Embedder* const embedder = block ? embedder_.load() : nullptr;
  if (embedder != nullptr) poller().wake_by(embedder->pause(core_.now()));
  const auto ready = poller().wait(storage, block, busy_poll_);
  if (embedder != nullptr) embedder->resume();
  turn_core(ready);
  turned_at_ = core_.now();
  announce();
}

void SyncDriver::run_due_callbacks() {
  if (callbacks_.empty()) return;
  const Counted running(callbacks_running_);
  run_callbacks(callbacks_, observers_.drop);
  core_.read_clock();
}

void SyncDriver::note_acknowledged(BasicClient::AcknowledgedCallback acknowledged) {
  any_acknowledged_ = true;
  if (acknowledged) acknowledged_.push_back(std::move(acknowledged));
}

bool SyncDriver::run_acknowledged() {
  if (!std::exchange(any_acknowledged_, false)) return false;
  const Counted running(callbacks_running_);
  for (const auto& acknowledged : std::exchange(acknowledged_, {})) {
    if (!core_.stopping()) call_guarded(lines_, "an `acknowledged` callback", acknowledged);
  }
  return true;
}

ConnectionWrapper SyncDriver::connect(const core::HostAndPort& target) {
  begin_call();
  catch_up(kFreshForSending);
  check_open();
  return Locked(*this)->connect(target);
}

bool SyncDriver::wait_for_connection(const ConnectionWrapper& connection, float timeout) {
  begin_call();
  core_.check_own(nullptr, &connection);
  run_until(deadline_in(timeout), [&] { return core_.is_decided(connection); });
  return connection.connected();
}

// False when nothing may take the message.
bool SyncDriver::prepare(Draft& draft, Sending& sending, Prepared& prepared) {
  begin_call();
  core_.check_own(sending.lane, sending.preferred);
  core_.complete(draft);
  const Delivery* delivery = core_.setting_for(draft, sending);
  const bool only_joins =
      delivery != nullptr && delivery->batch && delivery->max_delay > 0 && turned_at_ > core_.wrote_at();
  if (turn_if_stale(only_joins ? core::kForever : kFreshForSending)) {
    draft.move_to(prepared.copy);
    run_due_callbacks();
  }
  prepared.room = core_.has_room_for(draft.size()) || wait_for_room(draft, sending, prepared.copy);
  return !core_.closed() && (sending.lane == nullptr || !Access::closed(**sending.lane));
}

bool SyncDriver::wait_for_room(Draft& draft, Sending& sending, std::string& copy) {
  const auto has_room = [&, bytes = draft.size()] { return core_.has_room_for(bytes); };
  core_.release();
  core_.write();
  if (has_room() || !core_.context().options.wait_for_room || sending.timeout == Duration::zero()) return has_room();
  if (callbacks_running_ != 0) return true;
  if (copy.empty()) draft.move_to(copy);
  const Time start = core_.now();
  const auto deadline = [&] { return core_.room_deadline(start, sending); };
  while (!run_until(deadline(), [&] { return has_room() || core_.has_no_broker(); }) && core_.now() < deadline()) {
  }
  if (sending.timeout != core::kDefaultTimeout && !sending.patient)
    sending.timeout = core::time_left(core_.now(), deadline());
  return has_room();
}

SyncDriver::TicketPtr SyncDriver::place(const Draft& draft, Sending& sending, bool room, SendCallback done) {
  auto ticket = std::make_shared<Ticket>(std::move(done));
  submit(draft, sending, ticket, room);
  leave(Pace::kNow);
  return ticket;
}

void SyncDriver::send(Draft& draft, Sending& sending, const FollowerPtr& follower) {
  const auto alive = shared_from_this();
  Prepared prepared;
  if (!prepare(draft, sending, prepared) && core_.closed()) return check_open();
  submit(draft, sending, follower, prepared.room);
  leave(Pace::kNow);
}

// Outside a burst each send looks at the clock, and is written at once.
std::uint64_t SyncDriver::send_bare(const core::BareEvent& event) {
  return bursts_ != 0 ? Locked(*this)->send_bare(event) : 0;
}

SyncDriver::TicketPtr SyncDriver::queue(Draft& draft, Sending sending, SendCallback done) {
  Prepared prepared;
  return prepare(draft, sending, prepared) ? place(draft, sending, prepared.room, std::move(done)) : nullptr;
}

SyncDriver::TicketPtr SyncDriver::schedule(Draft& draft, Sending sending) {
  Prepared prepared;
  return prepare(draft, sending, prepared) && core_.brokers().any_takes_new_traffic()
             ? place(draft, sending, prepared.room)
             : nullptr;
}

SyncDriver::TicketPtr SyncDriver::schedule_when_connected(Draft& draft, Sending sending) {
  Prepared prepared;
  prepare(draft, sending, prepared);
  const core::Brokers& brokers = core_.brokers();
  if (!brokers.any_takes_new_traffic()) {
    if (prepared.copy.empty()) draft.move_to(prepared.copy);
    const Time deadline = core::after(core_.now(), sending.timeout);
    run_until(deadline,
              [&] { return brokers.any_takes_new_traffic() || (deadline == kNever && core_.has_no_broker()); });
    if (!brokers.any_takes_new_traffic()) throw NotConnected();
    sending.timeout = core::time_left(core_.now(), deadline);
  }
  return place(draft, sending, prepared.room);
}

ConnectionWrapper SyncDriver::send_and_wait(Draft& draft, Sending sending, float timeout) {
  const core::Brokers& brokers = core_.brokers();
  const Time deadline = deadline_in(timeout);
  set_waiting_timeout(sending, timeout);
  Prepared prepared;
  if (!prepare(draft, sending, prepared)) throw NotConnected();
  if (core_.has_no_broker()) {
    sending.timeout = Duration::zero();
    sending.patient = false;
  }
  const TicketPtr ticket = place(draft, sending, prepared.room);
  if (duration_of(timeout) != Duration::zero()) {
    await_write(deadline, sending.patient, [&] { return ticket->state != Ticket::kPending; });
    if (ticket->state == Ticket::kWritten) return ticket->connection;
  }
  if (prepared.room ? lacked_connection(*ticket, deadline) : !brokers.any_takes_new_traffic()) throw NotConnected();
  throw OperationTimedOut();
}

void SyncDriver::flush(float timeout, const std::function<bool()>& done) {
  begin_call();
  catch_up(kFreshForSending);
  core_.release();
  await_write(deadline_in(timeout), timeout == DEFAULT_TIMEOUT, done);
}

bool SyncDriver::flush_all(float timeout) {
  begin_call();
  // The core times the default, which follows progress. Any other is the loop's, which turns once even with no time.
  const bool patient = timeout == DEFAULT_TIMEOUT;
  const Time deadline = patient ? kNever : deadline_in(timeout);
  const std::uint64_t dropped_before = core_.ledger().dropped();
  catch_up(kFreshForSending);
  const auto ticket = std::make_shared<Ticket>();
  core_.flush(follow(ticket), patient ? core::kDefaultTimeout : with_room_grace(timeout),
              core_.ledger().dropped() != dropped_before);
  run_until(deadline, [&] { return ticket->state != Ticket::kPending || core_.has_no_broker(); });
  return ticket->state == Ticket::kWritten;
}

IncomingMessage SyncDriver::query(Draft request, const core::Asking& asking, ReceivedCallback received) {
  QueryEnd end(std::move(received));
  query(request, asking, end);
  return end.result().check();
}

void SyncDriver::query(Draft request, const core::Asking& asking, QueryEnd& end) {
  begin_call();
  check_may_read("a query");
  last_query_attempts_ = 0;
  core_.check_own(asking.lane, asking.preferred);
  std::string copy;
  if (turn_if_stale(kFreshForSending)) {
    request.complete(0, instance_id());
    request.move_to(copy);
    run_due_callbacks();
  }
  if (core_.stopping() || core_.has_no_broker()) throw NotConnected();

  const Counted querying(queries_);
  const auto give_up = [&](Event::Kind outcome) {
    core_.queries().end_all(outcome);
    announce();
  };
  start_query(request, asking, borrowed(end));
  try {
    run_until(kNever, [&] { return end.outcome || core_.has_no_broker(); });
  } catch (...) {  // from the embedder, or from another's handler in the shared io_context
    give_up(Event::SHUT_DOWN);
    throw;
  }
  if (!end.outcome) give_up(Event::NOT_CONNECTED);
  last_query_attempts_ = end.attempts;
}

std::optional<Arrival> SyncDriver::receive(float timeout, bool end_on_acknowledgement) {
  begin_call();
  check_may_read("a receive");
  expect_receives();
  const Time deadline = core::after(core_.now(), duration_of(timeout));
  const core::Backlog& unread = core_.backlog();
  bool was_holding = core_.held_for_a_connection() != 0;
  bool ended = false;
  const auto done = [&] {
    core_.skip_spent_requests();
    const bool stopped_holding = std::exchange(was_holding, core_.held_for_a_connection() != 0) && !was_holding;
    const bool nudged = nudged_.load(std::memory_order_relaxed) && nudged_.exchange(false);
    if (run_acknowledged() || stopped_holding || nudged) ended = end_on_acknowledgement;
    return ended || !unread.empty() || (deadline == kNever && core_.has_no_broker());
  };
  if (!unread.empty() && core_.now() - turned_at_ >= kFreshForReceiving) turn(false);
  run_due_callbacks();
  if (!done() && !run_until(deadline, done)) return std::nullopt;
  if (ended) return std::nullopt;
  if (unread.empty()) throw NotConnected();
  return take_front();
}

std::optional<Arrival> SyncDriver::take_unread() {
  core_.skip_spent_requests();
  if (!core_.backlog().empty()) return take_front();
  leave(Pace::kNow);
  return std::nullopt;
}

Arrival SyncDriver::take_front() {
  const core::Backlog& unread = core_.backlog();
  Arrival arrival{unread.front().front(), unread.block_of_first()};
  core_.consume(1);
  announce();
  return arrival;
}

void SyncDriver::stop(Duration timeout) {
  begin_call();
  if (core_.stopping()) return;
  if (timeout != Duration::zero()) turn(false);  // or the last messages could go to a broker that has long closed
  core_.begin_shutdown(timeout);
  run_until(kNever, [&] {
    if (core_.withdraw()) {  // no receive is going to take its backlog
      core_.stop_taking(Duration::zero());
      core_.drop_backlog();
    }
    if (callbacks_.empty() || core_.shutdown_overdue()) core_.continue_shutdown();
    announce();
    return core_.ended() && callbacks_.empty();
  });
  service_.reset();
  const Observers released = std::exchange(observers_, {});
  acknowledged_.clear();
}

}  // namespace multiplexer::detail
