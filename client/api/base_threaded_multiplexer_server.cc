// The queue and the workers of a threaded backend. take() runs on the io thread, work() on each worker, and serve() on
// the thread that called serve_forever().
#include "multiplexer/backend/base_threaded_multiplexer_server.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "client/api/handler_reports.h"
#include "client/api/threaded_driver.h"
#include "lib/thread.h"
#include "proto/reserved.h"

namespace multiplexer::backend {
namespace {

thread_local const BaseThreadedMultiplexerServer* server_of_this_worker = nullptr;

detail::ThreadedDriver& driver_of(const ThreadedClient& client) {
  return static_cast<detail::ThreadedDriver&>(*detail::Access::driver(client));
}

}  // namespace

struct BaseThreadedMultiplexerServer::Pool {
  struct Queued {
    RequestPtr request;
    std::size_t bytes;
  };
  struct Acknowledgement {
    std::uint64_t requests_before;
    std::function<void()> callback;
  };

  Pool(MultiplexerAddresses brokers, Options settings) : addresses(std::move(brokers)), options(std::move(settings)) {
    if (options.workers == 0) throw std::invalid_argument("a threaded server needs at least one worker");
  }

  std::uint64_t front_number() const { return taken - queue.size(); }
  std::size_t pending() const { return queue.size() + running.size(); }
  // Whether `count` requests or more would wait for a worker, or `bytes` of them.
  bool waiting_at_least(std::size_t count, std::size_t bytes) const {
    return pending() >= workers_left && (pending() - workers_left >= count || queued_bytes >= bytes);
  }

  bool acknowledgement_due() const {
    const std::uint64_t oldest = running.empty() ? front_number() : running.front();
    return !acknowledgements.empty() && acknowledgements.front().requests_before <= oldest;
  }

  void wake_server() {
    const std::lock_guard lock(mutex);
    woken = true;
    changed.notify_all();
  }

  const MultiplexerAddresses addresses;
  const Options options;
  const std::size_t most_queued_bytes = options.queue_size == SIZE_MAX ? SIZE_MAX : MAX_UNREAD_BYTES;
  const Request::Count under_way =
      std::make_shared<std::atomic<std::size_t>>(0);  // a kept request may outlive the pool

  std::mutex mutex;
  std::condition_variable work_ready;
  std::condition_variable changed;  // for serve_forever(), and for a close() that waits for it
  core::Fifo<Queued> queue;
  std::size_t queued_bytes = 0;
  std::uint64_t taken = 0;             // requests are numbered as they are queued
  std::vector<std::uint64_t> running;  // the numbers of those in a handler, ascending
  std::deque<Acknowledgement> acknowledgements;
  std::vector<std::thread> workers;
  std::size_t workers_left = 0;
  std::exception_ptr failure;
  std::thread::id serving_thread;
  bool started = false;
  bool woken = false;
  bool closing = false;
  bool full = false;  // so the client keeps what arrives from take()

  std::mutex close_mutex;  // held through a close()
};

BaseThreadedMultiplexerServer::BaseThreadedMultiplexerServer(const MultiplexerAddresses& addresses, PeerType peer_type,
                                                             const Options& options)
    : pool_(std::make_unique<Pool>(addresses, options)), client_(peer_type, nullptr, options.client) {
  instance_id_ = client_.instance_id();
  set_drain_routing(options.drain_routing);
  client_.confirm_after_on_message(false);
  driver_of(client_).look()->replies().follow_handlers();
  client_.set_view_handler([this](const MessageView& message) { take(message); });
  client_.set_search_policy([this] { return answers_search(); });
}

BaseThreadedMultiplexerServer::~BaseThreadedMultiplexerServer() {
  if (!client_.orphaned()) {
    close();
  } else {
    static_cast<void>(pool_.release());  // its workers are the parent's
  }
}

void BaseThreadedMultiplexerServer::connect() {
  driver_of(client_).check_process();
  {
    const std::lock_guard lock(pool_->mutex);
    if (pool_->closing) throw NotConnected("the server was closed");
    if (std::exchange(pool_->started, true)) return;
    for (; pool_->workers_left < pool_->options.workers; ++pool_->workers_left) {
      pool_->workers.push_back(mx::start_thread("mx-worker", [this] { work(); }));
    }
  }
  client_.connect_all(pool_->addresses, pool_->options.connect_timeout);
}

bool BaseThreadedMultiplexerServer::answers_search() const {
  {
    const std::lock_guard lock(pool_->mutex);
    const bool full = pool_->running.size() >= pool_->workers_left && !pool_->queue.empty();
    if (pool_->closing || (full && pool_->options.decline_searches_when_full)) return false;
  }
  return should_respond_to_backend_for_packet_search();
}

void BaseThreadedMultiplexerServer::take(const MessageView& message) {
  const auto& driver = detail::Access::driver(client_);
  if (message.type <= mx::proto::message_type::kLastReserved &&
      message.type != mx::proto::message_type::kDeliveryError) {
    return driver->discard(message, "it is the protocol's own");
  }
  auto request = std::make_shared<Request>(driver, message, pool_->under_way);
  std::unique_lock lock(pool_->mutex);
  const bool idle_worker = pool_->pending() < pool_->workers_left;
  if (pool_->closing || pool_->workers_left == 0) {
    lock.unlock();
    return refuse(*request);
  }
  pool_->queue.push(Pool::Queued{std::move(request), message.serialized.size()});
  pool_->queued_bytes += message.serialized.size();
  ++pool_->taken;
  if (pool_->waiting_at_least(pool_->options.queue_size, pool_->most_queued_bytes)) set_full(true);
  lock.unlock();
  if (idle_worker) pool_->work_ready.notify_one();
}

// Under the pool's mutex, so that the client hears of the changes in their order.
void BaseThreadedMultiplexerServer::set_full(bool full) {
  if (std::exchange(pool_->full, full) != full) driver_of(client_).set_program_full(full);
}

void BaseThreadedMultiplexerServer::refuse(Request& request) {
  request.mark_answered();
  request.owes_confirmation_ = false;
  detail::Driver::Locked(*request.driver_, detail::Pace::kShared)->inbox().refuse(request.view());
}

void BaseThreadedMultiplexerServer::work() {
  server_of_this_worker = this;
  Pool& pool = *pool_;
  std::unique_lock lock(pool.mutex);
  for (std::exception_ptr failure; failure == nullptr;) {
    pool.work_ready.wait(lock, [&] { return pool.closing || !pool.queue.empty(); });
    if (pool.queue.empty()) break;
    const std::uint64_t number = pool.running.emplace_back(pool.front_number());
    pool.queued_bytes -= pool.queue.front().bytes;
    RequestPtr request = pool.queue.take().request;
    // Under the mutex, so that a query's attempts are judged in the order that they came.
    const bool admitted = driver_of(client_).admits(request->view());
    lock.unlock();
    try {
      admitted ? run_handler(request) : request->no_response();
    } catch (...) {
      failure = std::current_exception();
      working = false;
    }
    request.reset();
    lock.lock();
    std::erase(pool.running, number);
    driver_of(client_).note_consuming();
    if (!pool.waiting_at_least(pool.options.queue_size - pool.options.queue_size / 2, pool.most_queued_bytes / 2))
      set_full(false);
    if (pool.failure == nullptr) pool.failure = failure;
    if (failure != nullptr || (draining() && pool.pending() == 0)) pool.woken = true;
    if (pool.woken || pool.acknowledgement_due()) pool.changed.notify_all();
  }
  if (--pool.workers_left != 0) return;
  set_full(false);
  core::Fifo<Pool::Queued> unserved = std::move(pool.queue);
  lock.unlock();
  while (!unserved.empty()) refuse(*unserved.take().request);
}

void BaseThreadedMultiplexerServer::run_handler(const RequestPtr& request) {
  const auto fail = [&](const char* what) {
    request->outcome_ = Confirmed::FAILED;
    detail::report_exception(client_.drop_lines(), request->view(), what, request->mark_answered(),
                             [&] { request->report_error(what); });
  };
  try {
    handle_message(request);
  } catch (const std::exception& error) {
    fail(error.what());
    if (!on_handler_exception(error)) throw;
  } catch (...) {
    fail(detail::kForeignException);
    throw;
  }
}

void BaseThreadedMultiplexerServer::serve_forever(float poll, float drain_seconds) {
  driver_of(client_).check_may_wait("serve_forever()");
  drain_seconds_ = drain_seconds;
  std::unique_lock lock(pool_->mutex);
  pool_->serving_thread = std::this_thread::get_id();
  lock.unlock();
  std::exception_ptr failure;
  try {
    serve(poll);
  } catch (const NotConnected&) {
    const std::lock_guard held(pool_->mutex);
    if (!pool_->closing) failure = std::current_exception();  // else it only met another thread's close()
  } catch (...) {
    failure = std::current_exception();
  }
  close();
  lock.lock();
  if (failure == nullptr) failure = std::exchange(pool_->failure, nullptr);
  pool_->serving_thread = {};
  pool_->changed.notify_all();
  lock.unlock();  // from here on, another thread may destroy the server
  if (failure != nullptr) std::rethrow_exception(failure);
}

void BaseThreadedMultiplexerServer::serve(float poll) {
  connect();
  Pool& pool = *pool_;
  while (working && !(draining() && drained())) {
    const core::Time deadline = detail::deadline_in(next_wait(poll));
    std::unique_lock lock(pool.mutex);
    pool.changed.wait_until(lock, deadline, [&] { return pool.woken || pool.acknowledgement_due(); });
    pool.woken = false;
    if (pool.closing) return;
    std::vector<std::function<void()>> due;
    for (; pool.acknowledgement_due(); pool.acknowledgements.pop_front()) {
      due.push_back(std::move(pool.acknowledgements.front().callback));
    }
    lock.unlock();
    for (const auto& callback : due) {
      if (callback) detail::call_guarded(client_.drop_lines(), "an `acknowledged` callback", callback);
    }
    periodic_task();
  }
}

void BaseThreadedMultiplexerServer::stop() {
  working = false;
  if (!client_.orphaned()) pool_->wake_server();
}

void BaseThreadedMultiplexerServer::close(float timeout) {
  driver_of(client_).check_may_wait("close()");
  if (server_of_this_worker == this) throw std::logic_error("close() from a handler would wait for itself: use stop()");
  std::unique_lock one_at_a_time(pool_->close_mutex);
  std::unique_lock lock(pool_->mutex);
  pool_->closing = true;
  set_full(false);
  std::vector<std::thread> workers = std::exchange(pool_->workers, {});
  lock.unlock();
  stop();
  pool_->work_ready.notify_all();
  for (std::thread& worker : workers) worker.join();
  client_.shutdown(timeout);
  one_at_a_time.unlock();

  lock.lock();
  if (pool_->serving_thread == std::this_thread::get_id()) return;
  pool_->changed.wait(lock, [&] { return pool_->serving_thread == std::thread::id(); });
}

void BaseThreadedMultiplexerServer::start_draining() {
  begin_drain(client_, [this] { pool_->wake_server(); });
  pool_->wake_server();
}

bool BaseThreadedMultiplexerServer::drained() const {
  if (drain_timed_out()) return pending() == 0;
  // In this order, since each can start the next.
  return drain_confirmed(client_) && pending() == 0 && *pool_->under_way == 0 && own_work_ended(client_);
}

void BaseThreadedMultiplexerServer::set_key_filters(const BasicClient::KeyFilters& filters,
                                                    BasicClient::AcknowledgedCallback acknowledged) {
  client_.set_key_filters(filters, [this, acknowledged = std::move(acknowledged)] {
    const std::lock_guard lock(pool_->mutex);
    pool_->acknowledgements.push_back({pool_->taken, acknowledged});
    pool_->changed.notify_all();
  });
}

std::size_t BaseThreadedMultiplexerServer::pending() const {
  driver_of(client_).check_process();
  const std::lock_guard lock(pool_->mutex);
  return pool_->pending();
}

std::uint64_t BaseThreadedMultiplexerServer::dropped() const { return driver_of(client_).look()->inbox().overflowed(); }

}  // namespace multiplexer::backend
