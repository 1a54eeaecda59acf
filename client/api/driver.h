// What runs a core over sockets for a SyncClient or a ThreadedClient: it lets one thread in at a time, runs the turns,
// and makes results, callbacks and log lines of the core's notices.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "client/api/callbacks.h"
#include "client/api/embedder.h"
#include "client/api/messages.h"
#include "client/core/core.h"
#include "client/links/socket_network.h"
#include "lib/fork.h"
#include "multiplexer/threaded_client.h"

namespace multiplexer::detail {

class Driver;

// When what a call queued is written.
enum class Pace {
  kNow,
  kShared,  // a lone message now; a burst when enough has gathered, or after a short linger
  kLater,   // by the next turn
};

// Takes the notices of one token, under the driver's lock. So it leaves the program's callbacks to Driver::defer(),
// even to be destroyed: they may own anything, the client included.
struct Follower {
  virtual ~Follower() = default;
  virtual void take(Driver& driver, core::Notice& notice) = 0;
};

using FollowerPtr = std::shared_ptr<Follower>;

// Follows a send or a flush.
struct Ticket : Follower {
  enum State : std::uint8_t { kPending, kWritten, kLost, kOverdue };

  explicit Ticket(SendCallback on_end = nullptr) : done(std::move(on_end)) {}
  void take(Driver& driver, core::Notice& notice) override;

  State state = kPending;
  ConnectionWrapper connection;  // that wrote it
  SendCallback done;
};

// Follows a query, and keeps its end.
struct QueryEnd : Follower {
  explicit QueryEnd(ReceivedCallback on_received) : received(share(std::move(on_received))) {}
  void take(Driver& driver, core::Notice& notice) override;
  // Needs no lock.
  ThreadedClient::Result result() const;

  std::shared_ptr<ReceivedCallback> received;
  std::optional<Event::Kind> outcome;
  unsigned int attempts = 0;
  MessageView reply;
  core::InputBlockPtr block;
};

class Driver : public std::enable_shared_from_this<Driver> {
 public:
  // The core, under the driver's lock. Throws UsedAfterFork in a forked child.
  class Locked {
   public:
    explicit Locked(Driver& driver, Pace pace = Pace::kNow) : driver_(driver), pace_(pace) {
      driver.check_process();
      driver.enter();
    }
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;
    ~Locked() { driver_.leave(pace_); }

    core::Core* operator->() const { return &driver_.core_; }

   private:
    Driver& driver_;
    Pace pace_;
  };

  Driver(std::uint32_t peer_type, const ClientOptions& options);
  virtual ~Driver() = default;

  // These need no lock. Any thread.
  std::uint64_t instance_id() const { return core_.context().instance_id; }
  std::uint32_t peer_type() const { return core_.context().peer_type; }
  std::uint64_t random64() { return core::id_for(random_counter_.fetch_add(1, std::memory_order_relaxed)); }
  std::uint64_t next_id() { return id_counter_.fetch_add(1, std::memory_order_relaxed); }
  void embed(Embedder& embedder) { embedder_ = &embedder; }
  LogSummary& lines() { return lines_; }
  bool orphaned() const { return fork_generation_ != mx::fork_generation(); }
  void check_process() const {
    if (orphaned()) [[unlikely]]
      throw UsedAfterFork();
  }
  // Throws std::logic_error on a thread that the call would have to wait for.
  virtual void check_may_wait(const char* /*call*/) const {}
  // Logs that the program does not get the message.
  void discard(const MessageView& message, const char* why);

  // These take the lock.
  Locked look() { return Locked(*this, Pace::kLater); }
  // Completes the draft and sends it, without waiting for the write. Throws NotConnected after shutdown().
  virtual void send(core::Draft& draft, core::Sending& sending, const FollowerPtr& follower) = 0;
  // As Core::send_bare().
  virtual std::uint64_t send_bare(const core::BareEvent& event) = 0;
  virtual void confirm(std::uint64_t producer, std::uint64_t number, Confirmed outcome);
  // Whether a handler may start on it. Takes the lock only for a request that is late or may be a repeat.
  bool admits(const MessageView& message) {
    return message.query_id == 0 || !core_.replies().may_refuse(message, clock_.now()) ||
           Locked(*this, Pace::kShared)->replies().admit(message);
  }
  // Answers a PING, and a search if `policy` says yes. False for any other message.
  bool answer_probe(const MessageView& message, const std::function<bool()>* policy);
  template <typename Function>
  void set_observer(std::shared_ptr<Function> Observers::*slot, Function observer) {
    auto replaced = share(std::move(observer));  // let go of after the lock
    if (const Locked core = look(); !core->closed()) (observers_.*slot).swap(replaced);
  }
  // Lets the open batches go. True when no query or send waits for anything, and their callbacks have run.
  bool finish_own_work();
  void shutdown(float timeout);
  // The client's destructor.
  void abandon() noexcept;

  // These are under the lock.
  // Throws NotConnected after shutdown().
  void check_open() const;
  core::Token follow(FollowerPtr follower);
  core::Token follow_change(BasicClient::AcknowledgedCallback acknowledged);
  // A report says how a send ended, or who took a request.
  void defer(const char* what, std::function<void()> run, bool is_report = false);
  void defer_query_callback(std::function<void()> run);
  virtual void note_acknowledged(BasicClient::AcknowledgedCallback acknowledged) = 0;
  // Whether a send that waited wrote nothing for want of a connection, and not of time.
  bool lacked_connection(const Ticket& ticket, core::Time deadline) const;

 protected:
  virtual void enter() = 0;
  virtual void leave(Pace pace) = 0;
  virtual void stop(core::Duration timeout) = 0;
  virtual void note_abandoned() = 0;

  // Under the lock.
  links::Poller& poller() { return network_.poller(); }
  void turn_core(std::span<const core::Readiness> ready);
  void take_notices();
  bool needs_summary() const { return lines_.active() && summary_at_ == core::kNever; }
  // Sends a complete draft, or without `room` drops it.
  void submit(const core::Draft& draft, core::Sending& sending, const FollowerPtr& follower, bool room) {
    if (follower == nullptr && room) return core_.send(draft, sending);
    submit_with_care(draft, sending, follower, room);
  }
  void start_query(const core::Draft& request, core::Asking asking, FollowerPtr follower);
  // Its last notice is still to come, and nobody will be there to take it.
  void forsake(const Follower& follower);

  // Outside it.
  void write_lines(core::Fifo<Line>& lines);
  // Runs those that are there now and whose messages have been handled, the drops first. A callback may add more, and
  // may run the rest by a call of its own.
  void run_callbacks(Callbacks& callbacks, const std::shared_ptr<BasicClient::DropObserver>& observer,
                     std::uint64_t arrivals_handled = UINT64_MAX);

  const links::SystemClock clock_;
  links::SocketNetwork network_;
  core::Core core_;
  const core::Duration busy_poll_;
  std::atomic<Embedder*> embedder_ = nullptr;
  LogSummary lines_;
  Observers observers_;
  Callbacks callbacks_;
  core::Fifo<Line> lines_due_;
  core::Time summary_at_ = core::kNever;
  std::atomic<std::size_t> reports_due_ = 0;  // drops, and calls that are reports, until they have run
  std::atomic<std::size_t> query_callbacks_due_ = 0;

 private:
  void take(core::Notice& notice);
  void submit_with_care(const core::Draft& draft, core::Sending& sending, const FollowerPtr& follower, bool room);
  FollowerPtr unfollow(core::Token token);

  std::vector<FollowerPtr> followers_{1};  // by token
  std::vector<core::Token> free_tokens_;
  std::uint64_t arrivals_before_ = 0;  // of the notice in hand
  const std::uint64_t fork_generation_ = mx::fork_generation();
  std::atomic<std::uint64_t> id_counter_ = core::id_for(core::random_seed());
  std::atomic<std::uint64_t> random_counter_ = core::random_seed();
};

// A follower that is on its caller's stack, which waits for its last notice.
inline FollowerPtr borrowed(Follower& follower) { return {FollowerPtr(), &follower}; }

inline void check_lane_open(const Lane& lane) {
  if (lane.closed()) throw NotConnected("the pinned lane's connection is gone");
}

inline core::Time deadline_in(float seconds) {
  return core::after(std::chrono::steady_clock::now(), core::duration_of(seconds));
}

// How long a flushing send's message waits: a little longer than its call, which thus ends as a timeout first.
core::Duration with_room_grace(float timeout);

inline void set_waiting_timeout(core::Sending& sending, float timeout) {
  sending.timeout = with_room_grace(timeout);
  sending.patient = timeout == DEFAULT_TIMEOUT;
}

}  // namespace multiplexer::detail
