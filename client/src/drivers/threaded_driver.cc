// A ThreadedClient's calls, on whichever thread makes them.
#include "client/src/drivers/threaded_driver.h"

#include <future>

namespace multiplexer::detail {
namespace {

// What a blocking call waits for, from a callback on the io thread.
template <typename Value>
class Awaited {
 public:
  // Shared, since the waiter may be gone before the giver has returned.
  auto giver() const {
    return [promise = promise_](Value value) { promise->set_value(std::move(value)); };
  }

  Value take(Duration spin) {
    if (spin > Duration::zero()) {
      const Time end = after(Clock::now(), spin);
      while (future_.wait_for(Duration::zero()) != std::future_status::ready && Clock::now() < end) {
        std::this_thread::yield();
      }
    }
    return future_.get();
  }

 private:
  std::shared_ptr<std::promise<Value>> promise_ = std::make_shared<std::promise<Value>>();
  std::future<Value> future_ = promise_->get_future();
};

}  // namespace

void ThreadedDriver::leave(Pace pace) {
  // The io thread runs the program only inside a turn, which ends by writing.
  engine_.settle(pace == Pace::kShared && on_io_thread() ? Pace::kSharedInTurn : pace);
  announce_progress();
  const bool wakes = sleeping_ && (has_work() || stopping_);
  if (wakes) sleeping_ = false;
  mutex_.unlock();
  if (wakes) engine_.poller.wake();
}

void ThreadedDriver::announce_progress() {
  if (waiters_ != 0 && engine_.take_progress()) progress_.notify_all();
}

template <typename Done>
bool ThreadedDriver::wait_until(Time deadline, Done done) {
  engine_.write_everything();
  announce_progress();
  if (sleeping_ && has_work()) engine_.poller.wake();
  std::unique_lock lock(mutex_, std::adopt_lock);
  ++waiters_;
  progress_.wait_until(lock, deadline, [&] { return stopping_ || done(); });
  --waiters_;
  lock.release();
  engine_.read_clock();
  return done();
}

std::size_t ThreadedDriver::connect(std::span<const HostAndPort> targets, float timeout) {
  check_may_wait("connect()");
  const Visit visit(*this);
  check_open();
  std::vector<ConnectionWrapper> attempts;
  for (const HostAndPort& target : targets) attempts.push_back(engine_.brokers.connect(target));
  const auto is_connected = [](const ConnectionWrapper& attempt) { return attempt.connected(); };
  const auto is_decided = [](const ConnectionWrapper& attempt) { return attempt.connected() || !attempt; };
  wait_until(deadline_in(timeout), [&] { return std::all_of(attempts.begin(), attempts.end(), is_decided); });
  return std::count_if(attempts.begin(), attempts.end(), is_connected);
}

// A message larger than the bound goes when nothing else is held.
bool ThreadedDriver::wait_for_room(std::size_t bytes, Sending& sending) {
  const auto has_room = [&] {
    const std::size_t held = engine_.ledger.outstanding_bytes() + engine_.batcher.open_bytes();
    return held == 0 || held + bytes <= engine_.options.max_held_bytes;
  };
  if (has_room()) return true;
  engine_.batcher.seal_all();
  engine_.write_everything();
  if (on_io_thread() || !engine_.options.wait_for_room) return has_room();
  const Time deadline = after(engine_.now(), sending.timeout);
  const bool found = wait_until(deadline, has_room);
  check_open();
  if (deadline != kNever) sending.timeout = std::max(deadline - engine_.now(), Duration::zero());
  return found;
}

void ThreadedDriver::submit(Draft& draft, Sending& sending) {
  if (stopping_ && (engine_.closed() || !on_io_thread())) check_open();
  if (sending.lane != nullptr || sending.preferred != nullptr) check_own(sending.lane.get(), sending.preferred);
  engine_.complete(draft);
  if (engine_.options.max_held_bytes == 0 || wait_for_room(draft.size(), sending)) return engine_.send(draft, sending);
  engine_.ledger.report_drop(draft.fields().id, draft.fields().type, DropReason::NO_ROOM);
  if (sending.ticket != nullptr) engine_.ledger.resolve(*sending.ticket, false);
}

void ThreadedDriver::send(Draft& draft, Sending&& sending) {
  const bool tick_matters = sending.timeout < std::chrono::seconds(1);
  const Visit visit(*this, Pace::kShared, tick_matters ? Visit::kExactClock : Visit::kRoughClock);
  submit(draft, sending);
}

void ThreadedDriver::send_and_notify(Draft& draft, Sending&& sending, float timeout,
                                     ThreadedClient::NotifyCallback done) {
  sending.timeout = with_room_grace(timeout);
  sending.ticket = std::make_shared<Ticket>();
  const bool may_wait = duration_of(timeout) != Duration::zero();
  const Visit visit(*this);
  const Time deadline = after(engine_.now(), duration_of(timeout));
  submit(draft, sending);
  if (!done) return;
  auto on_end = [this, may_wait, deadline, done = std::move(done)](const Ticket& ticket) mutable {
    const bool written = may_wait && ticket.state == Ticket::kWritten;
    const bool given_up = ticket.state == Ticket::kLost && engine_.now() < deadline;
    const bool not_connected = !written && (given_up || !engine_.brokers.any_takes_new_traffic());
    engine_.defer("a send's callback",
                  [done = std::move(done), written, not_connected] { done(written ? 1 : 0, not_connected); });
  };
  engine_.ledger.notify(*sending.ticket, deadline, std::move(on_end));
}

ThreadedDriver::SendOutcome ThreadedDriver::send_and_wait(Draft& draft, Sending&& sending, float timeout) {
  check_may_wait("a send with a timeout");
  Awaited<SendOutcome> outcome;
  send_and_notify(draft, std::move(sending), timeout, [give = outcome.giver()](unsigned written, bool not_connected) {
    give({written, not_connected});
  });
  return outcome.take(busy_poll_);
}

void ThreadedDriver::flush(float timeout, ThreadedClient::FlushCallback done) {
  if (!done) done = [](bool) {};
  if (const Visit visit(*this); !stopping_) {
    auto on_end = [this, done = std::move(done)](const Ticket& ticket) mutable {
      engine_.defer("a flush's callback",
                    [done = std::move(done), flushed = ticket.state == Ticket::kWritten] { done(flushed); });
    };
    const TicketPtr ticket = engine_.start_flush();
    engine_.write_everything();
    return engine_.ledger.notify(*ticket, after(engine_.now(), duration_of(timeout)), std::move(on_end));
  }
  call_guarded(engine_.lines, "a flush's callback", [&] { done(true); });
}

bool ThreadedDriver::flush_and_wait(float timeout) {
  check_may_wait("flush_all()");
  Awaited<bool> flushed;
  flush(timeout, flushed.giver());
  return flushed.take(busy_poll_);
}

// False once the client is shutting down.
template <typename Callback>
bool ThreadedDriver::start_query(QueryRequest&& request, Callback& callback, Pace pace) {
  const Visit visit(*this, pace);
  check_own(request.lane.get(), &request.preferred);
  if (stopping_) return false;
  request.on_end = [this, callback = std::move(callback)](QueryResult&& result) mutable {
    engine_.defer("a query's callback", [callback = std::move(callback), result = std::move(result)]() mutable {
      callback(std::move(result));
    });
  };
  engine_.queries.start(std::move(request));
  return true;
}

void ThreadedDriver::query(QueryRequest&& request, ThreadedClient::Callback callback) {
  if (!callback) callback = [](const QueryResult&) {};
  if (start_query(std::move(request), callback, Pace::kShared)) return;
  call_guarded(engine_.lines, "a query's callback", [&] { callback({ThreadedClient::SHUT_DOWN}); });
}

QueryResult ThreadedDriver::query_and_wait(QueryRequest&& request) {
  check_may_wait("a query with no callback");
  Awaited<QueryResult> result;
  auto give = result.giver();
  if (!start_query(std::move(request), give, Pace::kNow)) return {ThreadedClient::SHUT_DOWN};
  return result.take(busy_poll_);
}

}  // namespace multiplexer::detail
