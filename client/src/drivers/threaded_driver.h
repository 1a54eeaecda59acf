// Runs an engine's turns on an io thread. Other threads visit the engine under a mutex, and write to its sockets
// themselves, so a message costs no hand-over between threads. The program's callbacks run outside the mutex.
#pragma once

#include <condition_variable>
#include <mutex>
#include <span>
#include <thread>

#include "client/src/drivers/driver.h"

namespace multiplexer::detail {

class ThreadedDriver final : public Driver {
 public:
  struct Handlers {
    std::shared_ptr<ThreadedClient::MessageSink> sink;
    std::shared_ptr<ViewHandler> views;
    std::shared_ptr<ThreadedClient::SearchPolicy> search_policy;
  };
  struct SendOutcome {
    unsigned int written;
    bool not_connected;
  };

  static std::shared_ptr<ThreadedDriver> start(std::uint32_t peer_type, const ClientOptions& options);
  using Driver::Driver;
  ~ThreadedDriver() override;

  void check_may_wait(const char* call) const override;

  // Replaces one of the handlers, from the next messages read.
  template <typename Function>
  void set_handler(std::shared_ptr<Function> Handlers::*slot, Function handler) {
    auto replaced = share(std::move(handler));
    if (const Visit visit = look(); !visit->closed()) (handlers_.*slot).swap(replaced);
  }
  void confirm_after_sink(bool enabled) { confirms_after_sink_ = enabled; }
  // A shutdown reads on, to hear its confirmations.
  void set_paused(bool paused) { look()->brokers.set_paused(paused && !stopping_); }

  std::size_t connect(std::span<const HostAndPort> targets, float timeout);

  void send(Draft& draft, Sending&& sending) override;
  void send_and_notify(Draft& draft, Sending&& sending, float timeout, ThreadedClient::NotifyCallback done);
  SendOutcome send_and_wait(Draft& draft, Sending&& sending, float timeout);
  void flush(float timeout, ThreadedClient::FlushCallback done);
  bool flush_and_wait(float timeout);

  void query(QueryRequest&& request, ThreadedClient::Callback callback);
  QueryResult query_and_wait(QueryRequest&& request);

  void confirm(std::uint64_t producer, std::uint64_t number, Confirmed outcome) override;

 private:
  void enter() override { mutex_.lock(); }
  void leave(Pace pace) override;
  void stop(Duration timeout) override;
  void note_abandoned() override;

  bool on_io_thread() const;
  template <typename Callback>
  bool start_query(QueryRequest&& request, Callback& callback, Pace pace);
  // Under the lock.
  void submit(Draft& draft, Sending& sending);
  bool wait_for_room(std::size_t bytes, Sending& sending);
  template <typename Done>
  bool wait_until(Time deadline, Done done);
  void announce_progress();
  bool has_work() const;

  // On the io thread.
  void run();
  void run_program(std::unique_lock<std::mutex>& lock);
  void deliver(const MessageView& message, const Handlers& handlers);
  void release_callbacks(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable progress_;
  unsigned waiters_ = 0;
  bool sleeping_ = false;  // the io thread, and nobody has woken it yet
  Time flush_deadline_ = kNever;
  Handlers handlers_;
  std::atomic<bool> confirms_after_sink_ = true;

  std::mutex join_mutex_;
  std::thread thread_;

  // The io thread's.
  Callbacks due_;
  Fifo<Arrival> arrivals_;
  IncomingMessage incoming_;
  const MessageView* unconfirmed_in_sink_ = nullptr;
  bool abandoned_ = false;
};

}  // namespace multiplexer::detail
