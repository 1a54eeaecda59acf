// Runs a core for many threads, which call it under one mutex and write to its sockets themselves, so that a message
// costs no hand-over. The io thread runs the program's callbacks, outside the mutex.
//
// Turns are run by the one thread that polls. That is the io thread, but for two cases. A caller that waits polls for
// itself, so that its answer wakes one thread and not two. And while a callback keeps the io thread, a standby thread
// runs the turns that are due, so that no write or heartbeat waits for the program.
#pragma once

#include <condition_variable>
#include <mutex>
#include <span>
#include <thread>

#include "client/api/brief_mutex.h"
#include "client/api/driver.h"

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
    if (const Locked core = look(); !core->closed()) (handlers_.*slot).swap(replaced);
  }
  void confirm_after_sink(bool enabled) { confirms_after_sink_ = enabled; }
  // Either keeps messages from the sink, until a shutdown.
  void set_paused(bool paused);
  void set_program_full(bool full);
  // The program has finished with a message that the sink only passed on. Needs no lock.
  void note_consuming() { consuming_.store(true, std::memory_order_relaxed); }

  std::size_t connect(std::span<const core::HostAndPort> targets, float timeout);

  void send(core::Draft& draft, core::Sending& sending, const FollowerPtr& follower) override;
  std::uint64_t send_bare(const core::BareEvent& event) override;
  void send_and_notify(core::Draft& draft, core::Sending sending, float timeout, ThreadedClient::NotifyCallback done);
  SendOutcome send_and_wait(core::Draft& draft, core::Sending sending, float timeout);
  void flush(float timeout, ThreadedClient::FlushCallback done);
  bool flush_and_wait(float timeout);

  void query(const core::Draft& request, const core::Asking& asking, ReceivedCallback received,
             ThreadedClient::Callback callback);
  // False after shutdown(), and then `end` hears nothing.
  bool query(const core::Draft& request, const core::Asking& asking, const FollowerPtr& end);
  ThreadedClient::Result query_and_wait(const core::Draft& request, const core::Asking& asking,
                                        ReceivedCallback received);
  void query_and_wait(const core::Draft& request, const core::Asking& asking, QueryEnd& end);

  void confirm(std::uint64_t producer, std::uint64_t number, Confirmed outcome) override;
  void note_acknowledged(BasicClient::AcknowledgedCallback acknowledged) override;

 private:
  struct Waiter {
    std::function<bool()> done;
    bool expects_soon;
    std::condition_variable_any woken;
  };

  void enter() override { mutex_.lock(); }
  void leave(Pace pace) override;
  void stop(core::Duration timeout) override;
  void note_abandoned() override;
  bool on_io_thread() const;

  // Under the lock.
  void send_locked(core::Draft& draft, core::Sending& sending, const FollowerPtr& follower);
  bool wait_for_room(std::size_t bytes, core::Sending& sending);
  void write_or_linger();
  void write_now();
  void end_linger();
  void turn(std::span<const core::Readiness> ready);
  void turn_without_waiting();
  // Tells the other threads what the last calls of the core changed.
  void announce();
  void update_holding();
  core::Time next_turn_at() const { return std::min({core_.due(), linger_until_, summary_at_}); }
  // Makes sure that some thread runs the next turn in time.
  void arm();
  core::Time standby_needed_at() const;
  bool has_work() const;
  // Gives up the lock meanwhile.
  template <typename Done>
  bool wait_until(core::Time deadline, Done done, bool expects_soon = false);
  template <typename Done>
  void await_end(const Follower& borrowed, Done done, bool expects_soon = false);
  void wait(Waiter& waiter, core::Time deadline);
  void wait_embedded(Waiter& waiter, core::Time deadline, Embedder& embedder);
  void poll_for(Waiter& waiter, core::Time deadline, std::unique_lock<BriefMutex>& lock);
  void await_reports();

  // The io thread.
  void run();
  void run_program(std::unique_lock<BriefMutex>& lock);
  void deliver(const MessageView& message, const Handlers& handlers);
  void release_callbacks(std::unique_lock<BriefMutex>& lock);
  // The standby thread.
  void stand_by();

  BriefMutex mutex_;
  // Under it.
  core::Time linger_until_ = core::kNever;
  std::int64_t gathered_ = 0;       // sends that share the linger under way
  core::Duration earned_linger_{};  // by the sends that shared the last one
  links::Watcher watcher_{poller()};
  std::vector<Waiter*> waiters_;
  Waiter* polling_ = nullptr;
  bool polling_sleeps_ = false;
  unsigned spin_back_off_ = 0;  // queries to go without a spin after one that was in vain
  unsigned spins_to_skip_ = 0;
  bool sleeping_ = false;  // the io thread, and nobody has woken it yet
  bool in_program_ = false;
  bool finished_ = false;
  std::condition_variable_any standby_woken_;
  core::Time standby_at_;
  bool paused_ = false;
  bool program_full_ = false;
  bool over_bound_ = false;  // by a callback's sends, so the sink gets nothing that could make it send more
  std::size_t consumed_of_page_ = 0;
  std::uint64_t arrivals_before_shutdown_ = 0;
  core::Time deliver_until_ = core::kNever;  // in a shutdown, which a slow sink must not keep for its whole backlog
  Handlers handlers_;

  std::atomic<bool> holding_ = false;      // messages from the sink
  std::atomic<bool> interrupted_ = false;  // the io thread is to come back before its next message
  std::atomic<std::size_t> delivered_of_page_ = 0;
  std::atomic<bool> consuming_ = false;
  std::atomic<bool> confirms_after_sink_ = true;

  std::mutex join_mutex_;
  std::thread thread_;

  // The io thread's.
  std::thread standby_;
  Callbacks due_;
  core::Fifo<Line> lines_in_hand_;
  IncomingMessage incoming_;
  const MessageView* unconfirmed_in_sink_ = nullptr;
  bool abandoned_ = false;
  bool ignored_a_search_ = false;
  bool warned_of_searches_ = false;
};

}  // namespace multiplexer::detail
