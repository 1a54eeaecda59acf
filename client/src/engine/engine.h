// All of a client's state and behaviour, with no thread and no lock of its own. A driver runs its turns and the
// program's callbacks, and lets one thread in at a time: that is "the engine's lock" of the other files.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "client/src/engine/batcher.h"
#include "client/src/engine/brokers.h"
#include "client/src/engine/callbacks.h"
#include "client/src/engine/confirmer.h"
#include "client/src/engine/inbox.h"
#include "client/src/engine/ledger.h"
#include "client/src/engine/outbox.h"
#include "client/src/engine/queries.h"
#include "client/src/engine/subscription.h"
#include "client/src/engine/unconfirmed.h"
#include "proto/checksum.h"

namespace multiplexer::detail {

// When what a call queued is written.
enum class Pace {
  kNow,
  kShared,        // a lone message now; a burst when enough has gathered, or after a short linger
  kSharedInTurn,  // the same for a callback, where the end of the turn takes the linger's place
  kLater,         // by the next turn
};

class Engine {
 public:
  Engine(std::uint32_t type, const ClientOptions& settings);

  // The time as of the last read_clock(), which each call and each turn begins with.
  Time now() const { return now_; }
  Time read_clock() { return now_ = Clock::now(); }
  // Leaves now() up to a tick behind. What needs better reads the clock itself.
  void read_clock_roughly() {
    if (last_tick() > now_) read_clock();
  }
  Time wrote_at() const { return wrote_at_; }
  std::uint64_t next_id() { return id_for(++id_counter_); }

  void complete(Draft& draft) { draft.complete(next_id(), instance_id); }
  // Sends a complete draft of the program's: in a batch if a setting says so, and otherwise behind the open batches.
  void send(const Draft& draft, const Sending& sending);
  // Sends a message of the library's own, such as a refusal.
  void send_own(const MessageView& message);
  // Lets the open batches and the owed confirmations go, and returns a ticket for all that is outstanding.
  TicketPtr start_flush();

  // Ends each call: writes, as `pace` says.
  void settle(Pace pace) {
    if (has_output_ && pace != Pace::kLater) write_at(pace);
    brokers.settle();
    if (lines.active()) summary_timer_.set_if_sooner(now_ + std::chrono::seconds(1));
  }
  void write_everything();
  // The second half of a turn, after the poller's wait.
  void process(std::span<const epoll_event> events);

  // Fails the queries and lets everything go that waited to; then close() drops what is left.
  void begin_shutdown();
  bool flushed() const { return ledger.outstanding() == 0 || brokers.none_given(); }
  void close();
  bool closed() const { return closed_; }

  void defer(const char* what, std::function<void()> run) {
    callbacks.calls.push(Callbacks::Call{what, std::move(run), inbox.arrived()});
  }

  // For the parts to call.
  void note_output() { has_output_ = true; }
  Time note_write() {
    progressed_ = true;
    return wrote_at_ = read_clock();
  }
  void note_progress() { progressed_ = true; }
  void connection_up(Connection& connection);
  void connection_stopped_writing(Connection& connection, const std::string& why);
  void connection_stopped_reading(Connection& connection);

  // Whether something happened since the last call that a waiting thread may be waiting for.
  bool take_progress() { return std::exchange(progressed_, false); }

  const ClientOptions options;
  const std::uint32_t peer_type;
  const std::uint64_t instance_id;
  const mx::proto::Dialect dialect;
  const std::unique_ptr<const TlsContext> tls;

  LogSummary lines;
  Poller poller;
  Timers timers{poller};
  mx::proto::EnvelopeParser parser;
  Observers observers;
  Callbacks callbacks;

  Ledger ledger{*this};
  Brokers brokers{*this};
  Outbox outbox{*this};
  Inbox inbox{*this};
  Subscription subscription{*this};
  Batcher batcher{*this};
  Unconfirmed unconfirmed{*this};
  Confirmer confirmer{*this};
  Queries queries{*this};

 private:
  void write_at(Pace pace);
  void observe(const Connection& connection, bool up);

  Time now_ = Clock::now();
  std::uint64_t id_counter_ = random_seed();
  bool has_output_ = false;
  bool progressed_ = false;
  bool closed_ = false;
  Time wrote_at_;
  std::int64_t gathered_ = 0;          // sends that share the linger under way
  Duration earned_linger_{};           // by the sends that shared the last one
  Timer linger_timer_{timers, [] {}};  // every turn ends by writing
  Timer summary_timer_{timers, [this] { lines.report(now_); }};
};

}  // namespace multiplexer::detail
