// A ThreadedClient's calls, on whichever thread makes them.
#include "client/api/threaded_driver.h"

#include <algorithm>

namespace multiplexer::detail {
namespace {

using core::Duration;
using core::kNever;
using core::Time;

// A message this soon after a write belongs to a burst, and lingers. Each message that shares a linger earns the next
// one about a system call's time, so a few messages wait little, and a flood seldom wakes the io thread.
constexpr Duration kBurstGap = std::chrono::microseconds(20);
constexpr Duration kLingerPerMessage = std::chrono::microseconds(2);
constexpr Duration kLongestLinger = std::chrono::microseconds(400);

// Waking a sleeper takes as long as a round trip on one host. So a query looks for its reply this long before it
// sleeps, for as long as replies have come that soon. It yields meanwhile, since its backend may be on the same core.
constexpr Duration kReplySpin = std::chrono::microseconds(100);
constexpr unsigned kMostSkippedSpins = 1023;

// A send that waits, with its callback if the caller does not.
struct WaitingSend final : Ticket {
  WaitingSend(float timeout, ThreadedClient::NotifyCallback callback)
      : may_wait(core::duration_of(timeout) != Duration::zero()),
        deadline(deadline_in(timeout)),
        notify(std::move(callback)) {}

  void take(Driver& driver, core::Notice& notice) override {
    Ticket::take(driver, notice);
    const bool written = may_wait && state == kWritten;
    outcome = {written ? 1U : 0U, !written && driver.lacked_connection(*this, deadline)};
    if (!notify) return;
    driver.defer(
        "a send's callback",
        [call = std::exchange(notify, nullptr), end = outcome] { call(end.written, end.not_connected); }, true);
  }

  bool may_wait;
  Time deadline;
  ThreadedClient::NotifyCallback notify;
  ThreadedDriver::SendOutcome outcome{};
};

struct CallbackQuery final : QueryEnd, std::enable_shared_from_this<CallbackQuery> {
  CallbackQuery(ReceivedCallback on_received, ThreadedClient::Callback on_end)
      : QueryEnd(std::move(on_received)), callback(std::move(on_end)) {}

  void take(Driver& driver, core::Notice& notice) override {
    QueryEnd::take(driver, notice);
    if (outcome) driver.defer_query_callback([self = shared_from_this()] { self->finish(); });
  }
  void finish() {
    received.reset();
    if (const auto call = std::exchange(callback, nullptr)) call(result());
  }

  ThreadedClient::Callback callback;
};

}  // namespace

[[gnu::noinline]] void ThreadedDriver::leave(Pace pace) {
  if (pace == Pace::kShared && linger_until_ != kNever) {
    ++gathered_;
  } else if (pace != Pace::kLater && core_.has_output()) {
    pace == Pace::kNow ? write_now() : write_or_linger();
  }
  core_.settle();
  if (core_.changed() || needs_summary()) announce();
  arm();
  mutex_.unlock();
}

void ThreadedDriver::write_or_linger() {
  ++gathered_;
  const Duration linger = std::max(kBurstGap, earned_linger_);
  if (core_.read_clock() - core_.wrote_at() > linger) return write_now();
  linger_until_ = core_.now() + linger;
}

void ThreadedDriver::end_linger() {
  linger_until_ = kNever;
  if (gathered_ != 0) earned_linger_ = std::min(kLongestLinger, std::exchange(gathered_, 0) * kLingerPerMessage);
}

void ThreadedDriver::write_now() {
  end_linger();
  core_.write();
}

void ThreadedDriver::announce() {
  core_.take_changed();
  take_notices();
  if (over_bound_ && core_.has_room_for(0)) over_bound_ = false;
  update_holding();
  for (Waiter* waiter : waiters_) {
    if (!waiter->done()) continue;
    if (waiter != polling_) {
      waiter->woken.notify_one();
    } else if (std::exchange(polling_sleeps_, false)) {
      poller().wake();
    }
  }
  if (sleeping_ && has_work()) {
    sleeping_ = false;
    watcher_.wake();
  }
}

void ThreadedDriver::update_holding() {
  const bool holding = (paused_ || program_full_ || over_bound_) && !core_.stopping();
  if (holding == holding_) return;
  holding_ = holding;
  if (holding) interrupted_ = true;
  core_.flow().set_paused(holding);
}

void ThreadedDriver::set_paused(bool paused) {
  const Locked core = look();
  paused_ = paused;
  announce();
}

void ThreadedDriver::set_program_full(bool full) {
  const Locked core = look();
  program_full_ = full;
  announce();
}

void ThreadedDriver::arm() {
  if (!in_program_ || polling_ != nullptr) return poller().wake_by(next_turn_at());
  if (const Time needed_at = standby_needed_at(); needed_at < standby_at_) {
    standby_at_ = needed_at;
    standby_woken_.notify_one();
  }
}

template <typename Done>
bool ThreadedDriver::wait_until(Time deadline, Done done, bool expects_soon) {
  write_now();
  announce();
  if (done()) return true;
  Waiter waiter{std::ref(done), expects_soon};
  Embedder* const embedder = embedder_;
  embedder != nullptr ? wait_embedded(waiter, deadline, *embedder) : wait(waiter, deadline);
  return done();
}

template <typename Done>
void ThreadedDriver::await_end(const Follower& borrowed, Done done, bool expects_soon) {
  try {
    wait_until(kNever, done, expects_soon);
  } catch (...) {
    forsake(borrowed);
    throw;
  }
}

// The caller is no waiter during a check, which may thus make any call, a shutdown included.
void ThreadedDriver::wait_embedded(Waiter& waiter, Time deadline, Embedder& embedder) {
  for (;;) {
    wait(waiter, std::min(deadline, embedder.pause(core_.read_clock())));
    if (waiter.done() || core_.now() >= deadline) return;
    leave(Pace::kNow);
    try {
      embedder.check();
    } catch (...) {
      enter();
      throw;
    }
    enter();
  }
}

void ThreadedDriver::wait(Waiter& waiter, Time deadline) {
  std::unique_lock lock(mutex_, std::adopt_lock);
  waiters_.push_back(&waiter);
  for (core_.read_clock(); !waiter.done() && core_.now() < deadline;) {
    // With several callers most answers must be passed on anyway, and the io thread does that.
    if (polling_ == nullptr && (waiters_.size() == 1 || in_program_)) polling_ = &waiter;
    if (polling_ != &waiter) {
      arm();
      waiter.woken.wait_until(lock, deadline);
      core_.read_clock();
      continue;
    }
    poll_for(waiter, deadline, lock);
  }
  std::erase(waiters_, &waiter);
  if (polling_ == &waiter) {
    polling_ = nullptr;
    watcher_.set_deaf(false);
    if (in_program_ && !waiters_.empty()) waiters_.front()->woken.notify_one();
  }
  lock.release();
}

void ThreadedDriver::poll_for(Waiter& waiter, Time deadline, std::unique_lock<BriefMutex>& lock) {
  if (!in_program_) watcher_.set_deaf(true);
  const Time start = core_.now();
  const Time turn_at = std::min(next_turn_at(), deadline);
  const bool block = polling_sleeps_ = turn_at > start;
  if (block) poller().wake_by(turn_at);
  const bool may_spin = block && std::exchange(waiter.expects_soon, false) && busy_poll_ == Duration::zero();
  const bool spins = may_spin && spins_to_skip_ == 0;
  if (may_spin && !spins) --spins_to_skip_;
  lock.unlock();
  links::Poller::Ready storage;
  std::span<const core::Readiness> ready;
  while (spins && ready.empty() && clock_.now() - start < kReplySpin) {
    std::this_thread::yield();
    ready = poller().wait(storage, false);
  }
  if (ready.empty()) ready = poller().wait(storage, block, busy_poll_);
  lock.lock();
  polling_sleeps_ = false;
  turn(ready);
  if (!spins) return;
  const bool in_vain = core_.now() - start >= kReplySpin;
  spins_to_skip_ = in_vain ? spin_back_off_ : 0;
  spin_back_off_ = in_vain ? std::min(2 * spin_back_off_ + 1, kMostSkippedSpins) : spin_back_off_ / 2;
}

void ThreadedDriver::await_reports() {
  if (reports_due_ == 0) return;
  const auto ran = std::make_shared<bool>(false);
  defer("", [this, ran] {
    const Locked core = look();
    *ran = true;
    announce();
  });
  wait_until(kNever, [&] { return *ran; });
}

std::size_t ThreadedDriver::connect(std::span<const core::HostAndPort> targets, float timeout) {
  check_may_wait("connect()");
  const Locked core(*this);
  check_open();
  std::vector<ConnectionWrapper> attempts;
  for (const core::HostAndPort& target : targets) attempts.push_back(core->connect(target));
  const auto is_connected = [](const ConnectionWrapper& attempt) { return attempt.connected(); };
  const auto is_decided = [&](const ConnectionWrapper& attempt) { return core->is_decided(attempt); };
  wait_until(deadline_in(timeout),
             [&] { return core->stopping() || std::all_of(attempts.begin(), attempts.end(), is_decided); });
  return std::count_if(attempts.begin(), attempts.end(), is_connected);
}

bool ThreadedDriver::wait_for_room(std::size_t bytes, core::Sending& sending) {
  core_.release();
  write_now();
  if (core_.has_room_for(bytes)) return true;
  if (!core_.context().options.wait_for_room || sending.timeout == Duration::zero()) return false;
  if (on_io_thread()) {
    over_bound_ = true;
    update_holding();
    return true;
  }
  const Time start = core_.read_clock();
  const auto deadline = [&] { return core_.room_deadline(start, sending); };
  while (!wait_until(deadline(), [&] { return core_.stopping() || core_.has_room_for(bytes); })) {
    if (core_.now() >= deadline()) return false;
  }
  check_open();
  if (sending.timeout != core::kDefaultTimeout && !sending.patient)
    sending.timeout = core::time_left(core_.now(), core::after(start, sending.timeout));
  return true;
}

inline void ThreadedDriver::send_locked(core::Draft& draft, core::Sending& sending, const FollowerPtr& follower) {
  if (core_.stopping() && (core_.closed() || !on_io_thread())) check_open();
  core_.check_own(sending.lane, sending.preferred);
  core_.complete(draft);
  submit(draft, sending, follower, core_.has_room_for(draft.size()) || wait_for_room(draft.size(), sending));
}

void ThreadedDriver::send(core::Draft& draft, core::Sending& sending, const FollowerPtr& follower) {
  const Locked core(*this, Pace::kShared);
  send_locked(draft, sending, follower);
}

[[gnu::flatten]] std::uint64_t ThreadedDriver::send_bare(const core::BareEvent& event) {
  check_process();
  std::unique_lock lock(mutex_);
  // Under a linger a turn is on its way, and nobody has to be told of one more message.
  if (linger_until_ == kNever) return 0;
  const std::uint64_t id = core_.send_bare(event);
  if (core_.changed()) {
    lock.release();
    leave(Pace::kShared);
  } else if (id != 0) {
    ++gathered_;
  }
  return id;
}

void ThreadedDriver::send_and_notify(core::Draft& draft, core::Sending sending, float timeout,
                                     ThreadedClient::NotifyCallback done) {
  const auto follower = std::make_shared<WaitingSend>(timeout, std::move(done));
  set_waiting_timeout(sending, timeout);
  sending.report_by = follower->deadline;
  const Locked core(*this);
  send_locked(draft, sending, follower);
}

ThreadedDriver::SendOutcome ThreadedDriver::send_and_wait(core::Draft& draft, core::Sending sending, float timeout) {
  check_may_wait("a send with a timeout");
  WaitingSend follower(timeout, nullptr);
  set_waiting_timeout(sending, timeout);
  sending.report_by = follower.deadline;
  const Locked core(*this);
  send_locked(draft, sending, borrowed(follower));
  await_end(follower, [&] { return follower.state != Ticket::kPending; });
  return follower.outcome;
}

void ThreadedDriver::flush(float timeout, ThreadedClient::FlushCallback done) {
  if (!done) done = [](bool) {};
  bool flushed = false;
  {
    const Locked core(*this);
    if (!core->stopping()) {
      auto ticket = std::make_shared<Ticket>([call = std::move(done)](unsigned int written) { call(written != 0); });
      return core->flush(follow(std::move(ticket)), core::duration_of(timeout));
    }
    flushed = core->shutdown_flushed();
  }
  call_guarded(lines_, "a flush's callback", [&] { done(flushed); });
}

bool ThreadedDriver::flush_and_wait(float timeout) {
  check_may_wait("flush_all()");
  Ticket ticket;
  const Locked core(*this);
  core->flush(follow(borrowed(ticket)), core::duration_of(timeout));
  await_end(ticket, [&] { return ticket.state != Ticket::kPending; });
  await_reports();
  return ticket.state == Ticket::kWritten;
}

void ThreadedDriver::query(const core::Draft& request, const core::Asking& asking, ReceivedCallback received,
                           ThreadedClient::Callback callback) {
  const auto follower = std::make_shared<CallbackQuery>(std::move(received), std::move(callback));
  if (!query(request, asking, follower)) call_guarded(lines_, "a query's callback", [&] { follower->finish(); });
}

bool ThreadedDriver::query(const core::Draft& request, const core::Asking& asking, const FollowerPtr& end) {
  const Locked core(*this, Pace::kShared);
  core->check_own(asking.lane, asking.preferred);
  if (core->stopping()) return false;
  start_query(request, asking, end);
  return true;
}

ThreadedClient::Result ThreadedDriver::query_and_wait(const core::Draft& request, const core::Asking& asking,
                                                      ReceivedCallback received) {
  QueryEnd end(std::move(received));
  query_and_wait(request, asking, end);
  return end.result();
}

void ThreadedDriver::query_and_wait(const core::Draft& request, const core::Asking& asking, QueryEnd& end) {
  check_may_wait("a query with no callback");
  const Locked core(*this);
  core->check_own(asking.lane, asking.preferred);
  if (core->stopping()) return;
  start_query(request, asking, borrowed(end));
  await_end(
      end, [&] { return end.outcome.has_value(); }, true);
  if (end.received != nullptr) await_reports();
}

void ThreadedDriver::note_acknowledged(BasicClient::AcknowledgedCallback acknowledged) {
  if (!acknowledged) return;
  defer("an `acknowledged` callback", [this, call = std::move(acknowledged)] {
    const bool stopping = look()->stopping();
    if (!stopping) call();
  });
}

}  // namespace multiplexer::detail
