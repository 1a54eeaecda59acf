// A ThreadedClient's own threads: the io thread's turn, the program's callbacks and the end; and the standby thread.
#include <stdexcept>

#include "client/api/threaded_driver.h"
#include "lib/thread.h"
#include "proto/reserved.h"

namespace multiplexer::detail {
namespace {

thread_local const ThreadedDriver* driver_of_this_thread = nullptr;

// Most callbacks return sooner than the first, and leave the standby thread nothing to do.
constexpr core::Duration kShortestStandby = std::chrono::milliseconds(1);
constexpr core::Duration kLongestStandby = std::chrono::milliseconds(500);

}  // namespace

std::shared_ptr<ThreadedDriver> ThreadedDriver::start(std::uint32_t peer_type, const ClientOptions& options) {
  auto driver = std::make_shared<ThreadedDriver>(peer_type, options);
  driver->core_.inbox().answer_pings_when_behind();
  std::unique_lock lock(driver->mutex_);
  driver->standby_ = mx::start_thread("mx-standby", [self = driver.get()] { self->stand_by(); });
  try {
    driver->thread_ = mx::start_thread("mx-io", [driver] { driver->run(); });
  } catch (...) {
    driver->release_callbacks(lock);
    throw;
  }
  return driver;
}

ThreadedDriver::~ThreadedDriver() {
  if (thread_.joinable()) thread_.detach();  // it was shut down from a callback, and has ended since
}

bool ThreadedDriver::on_io_thread() const { return driver_of_this_thread == this; }

void ThreadedDriver::check_may_wait(const char* call) const {
  check_process();
  if (on_io_thread()) throw std::logic_error(std::string(call) + " would wait for the io thread that it was called on");
}

bool ThreadedDriver::has_work() const {
  return !callbacks_.empty() || !lines_due_.empty() || (!holding_ && !core_.backlog().empty()) || core_.ended();
}

// On whichever thread polls.
void ThreadedDriver::turn(std::span<const core::Readiness> ready) {
  if (in_program_) {
    const std::size_t delivered = delivered_of_page_.load(std::memory_order_acquire);
    core_.consume(delivered - std::exchange(consumed_of_page_, delivered));
  }
  if (consuming_.exchange(false, std::memory_order_relaxed)) core_.flow().note_consuming();
  end_linger();
  const bool was_withdrawing = core_.withdrawing();
  turn_core(ready);
  if (core_.withdraw() || was_withdrawing) arrivals_before_shutdown_ = core_.context().arrived;
  if (core_.shutdown_overdue() && (core_.withdrawing() || !core_.backlog().empty()) &&
      core_.stop_taking(core::duration_of(CLOSE_READ_SECONDS))) {
    deliver_until_ = core_.now();
    interrupted_ = true;
  }
  // The answers to what had been read by then, and what callbacks send on hearing of the shutdown, are written too.
  const bool program_is_done = core_.backlog().consumed() >= arrivals_before_shutdown_ && !in_program_;
  take_notices();
  if (core_.stopping() && ((program_is_done && callbacks_.empty()) || core_.shutdown_overdue()))
    core_.continue_shutdown();
  announce();
  if (in_program_ && !callbacks_.empty()) interrupted_ = true;
}

void ThreadedDriver::turn_without_waiting() {
  links::Poller::Ready storage;
  turn(poller().wait(storage, false));
}

void ThreadedDriver::run() {
  driver_of_this_thread = this;
  std::unique_lock lock(mutex_);
  for (;;) {
    if (polling_ == nullptr) turn_without_waiting();
    if (deliver_until_ != core::kNever && core_.read_clock() >= deliver_until_) {
      core_.drop_backlog();
      announce();
    }
    if (!callbacks_.empty() || !due_.empty() || !lines_due_.empty() || (!holding_ && !core_.backlog().empty())) {
      run_program(lock);
      if (core_.stopping()) poller().wake();  // the next turn may be the one to close
    } else if (core_.ended()) {
      break;
    }
    if (has_work() || !due_.empty() || (polling_ == nullptr && next_turn_at() <= core_.now())) continue;
    arm();
    watcher_.set_deaf(polling_ != nullptr);
    sleeping_ = true;
    lock.unlock();
    watcher_.wait(busy_poll_);
    lock.lock();
    sleeping_ = false;
  }
  release_callbacks(lock);
}

void ThreadedDriver::run_program(std::unique_lock<BriefMutex>& lock) {
  {
    const std::span<const MessageView> messages = holding_ ? std::span<const MessageView>() : core_.backlog().front();
    const std::uint64_t first = core_.backlog().consumed();
    // A program that is behind may be waiting for what a callback brings.
    const bool in_order = !holding_ && !core_.flow().behind();
    const Handlers handlers = messages.empty() ? Handlers() : handlers_;
    const auto drop_observer = observers_.drop;
    const core::Time until = deliver_until_;
    due_.take_all(callbacks_);
    lines_in_hand_.swap(lines_due_);
    consumed_of_page_ = 0;
    delivered_of_page_.store(0, std::memory_order_relaxed);
    interrupted_.store(false, std::memory_order_relaxed);
    in_program_ = true;
    if (polling_ == nullptr && !waiters_.empty()) waiters_.front()->woken.notify_one();
    arm();
    lock.unlock();

    const Embedder::Span span(embedder_);
    write_lines(lines_in_hand_);
    for (std::size_t index = 0;; delivered_of_page_.store(++index, std::memory_order_release)) {
      if (!due_.empty()) run_callbacks(due_, drop_observer, in_order ? first + index : UINT64_MAX);
      if (index == messages.size() || interrupted_.load(std::memory_order_relaxed)) break;
      if (until != core::kNever && clock_.now() >= until) break;
      deliver(messages[index], handlers);
    }
  }
  lock.lock();
  in_program_ = false;
  core_.consume(delivered_of_page_.load(std::memory_order_relaxed) - consumed_of_page_);
  if (ignored_a_search_ && core_.has_replied() && !std::exchange(warned_of_searches_, true)) {
    lines_due_.push(Line{LogLevel::kWarning, core::kNoTopic,
                         "this client answers requests and ignores searches, so no query fails over to it: "
                         "give it a search policy",
                         1});
  }
  write_now();
  announce();
}

void ThreadedDriver::deliver(const MessageView& message, const Handlers& handlers) {
  if (message.type <= mx::proto::message_type::kRequestReceived) {
    if (message.type == mx::proto::message_type::kRequestReceived) return;
    const bool has_policy = handlers.search_policy != nullptr && !abandoned_;
    if (message.type == mx::proto::message_type::kSearch && handlers.search_policy == nullptr) ignored_a_search_ = true;
    if (answer_probe(message, has_policy ? handlers.search_policy.get() : nullptr)) return;
  }
  if (abandoned_) {
    if (!message.retained) Locked(*this, Pace::kShared)->inbox().refuse(message);
    return discard(message, "the client was destroyed");
  }
  if (handlers.views == nullptr && handlers.sink == nullptr) return discard(message, "there is no sink");
  // A threaded server asks later, when a worker is free.
  if (message.query_id != 0 && !core_.replies().follows_handlers() && !admits(message)) return;

  unconfirmed_in_sink_ = message.confirmation != 0 && confirms_after_sink_ ? &message : nullptr;
  const bool returned = call_guarded(lines_, "the message sink", [&] {
    if (handlers.views != nullptr) return (*handlers.views)(message);
    fill_incoming(incoming_, message);
    (*handlers.sink)(incoming_);
  });
  if (message.serialized.size() > kKeptMessageBytes) incoming_ = {};
  if (unconfirmed_in_sink_ == nullptr) return;
  confirm(message.sender, message.confirmation, returned ? Confirmed::PROCESSED : Confirmed::FAILED);
}

void ThreadedDriver::confirm(std::uint64_t producer, std::uint64_t number, Confirmed outcome) {
  if (on_io_thread() && unconfirmed_in_sink_ != nullptr && unconfirmed_in_sink_->sender == producer &&
      unconfirmed_in_sink_->confirmation == number) {
    unconfirmed_in_sink_ = nullptr;
  }
  Driver::confirm(producer, number, outcome);
}

// They may own anything, the client included, so they go outside the lock.
void ThreadedDriver::release_callbacks(std::unique_lock<BriefMutex>& lock) {
  const Handlers handlers = std::exchange(handlers_, {});
  const Observers observers = std::exchange(observers_, {});
  finished_ = true;
  standby_woken_.notify_one();
  lock.unlock();
  standby_.join();
}

// It does not wait on the sockets, so it looks at them often while something is still to be written or read.
core::Time ThreadedDriver::standby_needed_at() const {
  const core::Time soonest = core_.now() + kShortestStandby;
  return core_.awaits_links() ? soonest : std::max(soonest, next_turn_at());
}

void ThreadedDriver::stand_by() {
  for (std::unique_lock lock(mutex_); !finished_; standby_woken_.wait_until(lock, core::Time(standby_at_))) {
    const core::Time now = clock_.now();
    if (now < standby_at_) continue;
    standby_at_ = now + kLongestStandby;
    if (!in_program_ || polling_ != nullptr) continue;
    turn_without_waiting();
    standby_at_ = std::min(standby_at_, standby_needed_at());
  }
}

void ThreadedDriver::note_abandoned() {
  if (on_io_thread()) abandoned_ = true;  // the thread outlives the client, and what the sink points to may not
}

void ThreadedDriver::stop(core::Duration timeout) {
  if (const Locked core(*this); !core->stopping()) {
    arrivals_before_shutdown_ = core->context().arrived;
    core->begin_shutdown(timeout);
    core->withdraw();
    deliver_until_ = core::after(core->now(), std::max(timeout, core::duration_of(CLOSE_READ_SECONDS)));
    interrupted_ = true;
  }
  if (on_io_thread()) return;
  const std::lock_guard joining(join_mutex_);
  if (thread_.joinable()) thread_.join();
}

}  // namespace multiplexer::detail
