// A ThreadedClient's io thread: its turn, the program's callbacks, and its end.
#include <pthread.h>

#include <stdexcept>

#include "client/src/drivers/threaded_driver.h"
#include "proto/reserved.h"

namespace multiplexer::detail {
namespace {

thread_local const ThreadedDriver* driver_of_this_thread = nullptr;

}  // namespace

std::shared_ptr<ThreadedDriver> ThreadedDriver::start(std::uint32_t peer_type, const ClientOptions& options) {
  auto driver = std::make_shared<ThreadedDriver>(peer_type, options);
  driver->thread_ = std::thread([driver] { driver->run(); });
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
  return !engine_.callbacks.empty() || !engine_.inbox.unread.empty() || engine_.subscription.any_acknowledged();
}

void ThreadedDriver::run() {
  driver_of_this_thread = this;
  pthread_setname_np(pthread_self(), "mx-io");
  Poller::Events events;
  std::unique_lock lock(mutex_);
  while (has_work() || !engine_.closed() || !engine_.brokers.all_closed()) {
    const bool block = sleeping_ = !has_work();
    lock.unlock();
    const auto ready = engine_.poller.wait(events, block, busy_poll_);
    lock.lock();
    sleeping_ = false;
    engine_.process(ready);
    if (has_work()) run_program(lock);
    if (stopping_ && !engine_.closed()) {
      if (engine_.flushed() || engine_.now() >= flush_deadline_) engine_.close();
      engine_.poller.wake_by(flush_deadline_);
    }
    announce_progress();
  }
  release_callbacks(lock);
}

void ThreadedDriver::run_program(std::unique_lock<std::mutex>& lock) {
  announce_progress();
  const std::uint64_t first = engine_.inbox.handled();
  const std::size_t count = engine_.inbox.unread.size();
  {
    auto acknowledged = engine_.subscription.take_acknowledged();
    const Handlers handlers = count != 0 ? handlers_ : Handlers();
    const auto drop_observer = engine_.observers.drop;
    due_.swap(engine_.callbacks);
    arrivals_.swap(engine_.inbox.unread);
    lock.unlock();

    // A connection that ends also settles a change. The program hears of that end first, and so can tell the two apart.
    if (!acknowledged.empty()) due_.run(engine_.lines, drop_observer, first);
    for (const auto& callback : acknowledged) {
      lock.lock();
      const bool stopping = stopping_;  // which the callback before may have set
      lock.unlock();
      if (callback && !stopping) call_guarded(engine_.lines, "an `acknowledged` callback", callback);
    }
    for (std::uint64_t handled = first; !arrivals_.empty(); arrivals_.pop(), ++handled) {
      if (!due_.empty()) due_.run(engine_.lines, drop_observer, handled);
      deliver(arrivals_.front().view, handlers);
    }
    due_.run(engine_.lines, drop_observer);
  }
  lock.lock();
  engine_.inbox.note_handled(count);
  engine_.read_clock();
  engine_.write_everything();
  engine_.settle(Pace::kLater);
}

void ThreadedDriver::deliver(const MessageView& message, const Handlers& handlers) {
  if (message.type <= mx::proto::message_type::kRequestReceived) {
    if (message.type == mx::proto::message_type::kRequestReceived) return;
    const bool has_policy = handlers.search_policy != nullptr && !abandoned_;
    if (answer_probe(message, has_policy ? handlers.search_policy.get() : nullptr)) return;
  }
  if (abandoned_) return engine_.inbox.discard(message, "the client was destroyed");
  if (handlers.views == nullptr && handlers.sink == nullptr) return engine_.inbox.discard(message, "there is no sink");

  unconfirmed_in_sink_ = message.confirmation != 0 && confirms_after_sink_ ? &message : nullptr;
  const bool returned = call_guarded(engine_.lines, "the message sink", [&] {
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
void ThreadedDriver::release_callbacks(std::unique_lock<std::mutex>& lock) {
  const Handlers handlers = std::exchange(handlers_, {});
  const Observers observers = std::exchange(engine_.observers, {});
  const auto unacknowledged = engine_.subscription.take_acknowledged(true);
  const auto lookups = engine_.brokers.take_lookups();
  lock.unlock();
}

void ThreadedDriver::note_abandoned() {
  if (on_io_thread()) abandoned_ = true;  // the thread outlives the client, and what the sink points to may not
}

void ThreadedDriver::stop(Duration timeout) {
  if (const Visit visit(*this); !std::exchange(stopping_, true)) {
    flush_deadline_ = after(visit->now(), timeout);
    visit->begin_shutdown();
    visit->poller.wake();
    progress_.notify_all();
  }
  if (on_io_thread()) return;
  const std::lock_guard joining(join_mutex_);
  if (thread_.joinable()) thread_.join();
}

}  // namespace multiplexer::detail
