// What runs an engine for a client: it lets one thread in at a time, runs the turns, and runs the program's callbacks.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "client/src/engine/engine.h"
#include "lib/fork.h"

namespace multiplexer::detail {

class Driver : public std::enable_shared_from_this<Driver> {
 public:
  // A visit to the engine, under its lock. Throws UsedAfterFork in a forked child.
  class Visit {
   public:
    enum Clock { kExactClock, kRoughClock };

    explicit Visit(Driver& driver, Pace pace = Pace::kNow, Clock clock = kExactClock) : driver_(driver), pace_(pace) {
      driver.check_process();
      driver.enter();
      if (clock == kRoughClock) {
        driver.engine_.read_clock_roughly();
      } else {
        driver.engine_.read_clock();
      }
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { driver_.leave(pace_); }

    Engine* operator->() const { return &driver_.engine_; }

   private:
    Driver& driver_;
    Pace pace_;
  };

  Driver(std::uint32_t peer_type, const ClientOptions& options);
  virtual ~Driver() = default;

  // These need no visit. Any thread.
  std::uint64_t instance_id() const { return engine_.instance_id; }
  std::uint32_t peer_type() const { return engine_.peer_type; }
  std::uint64_t random64() { return id_for(random_counter_.fetch_add(1, std::memory_order_relaxed)); }
  LogSummary& lines() { return engine_.lines; }
  bool orphaned() const { return fork_generation_ != mx::fork_generation(); }
  void check_process() const {
    if (orphaned()) [[unlikely]]
      throw UsedAfterFork();
  }

  // For a visit to read, and for one that must not come after shutdown(): throws NotConnected.
  Visit look() { return Visit(*this, Pace::kLater); }
  void check_open() const;
  // Throws std::logic_error on a thread that the call would have to wait for.
  virtual void check_may_wait(const char* /*call*/) const {}

  // Completes the draft and sends it, without waiting for the write. Throws NotConnected after shutdown().
  virtual void send(Draft& draft, Sending&& sending) = 0;
  virtual void confirm(std::uint64_t producer, std::uint64_t number, Confirmed outcome);
  // Answers a PING, and a search if `policy` says yes. False for any other message.
  bool answer_probe(const MessageView& message, const std::function<bool()>* policy);

  void shutdown(float timeout);
  // The client's destructor.
  void abandon() noexcept;

 protected:
  virtual void enter() = 0;
  virtual void leave(Pace pace) = 0;
  virtual void stop(Duration timeout) = 0;
  virtual void note_abandoned() = 0;

  // Throws for a lane or a connection that is another client's, or from before a fork.
  void check_own(const Lane* lane, const ConnectionWrapper* connection) const;

  Engine engine_;
  const Duration busy_poll_;
  bool stopping_ = false;  // under the engine's lock

 private:
  const std::uint64_t fork_generation_ = mx::fork_generation();
  std::atomic<std::uint64_t> random_counter_ = random_seed();
};

// Null when nobody asked to hear how the message ends.
TicketPtr ticket_for(SendCallback done);

// How long a flushing send's message waits: a little longer than its call, which thus ends as a timeout first.
Duration with_room_grace(float timeout);

}  // namespace multiplexer::detail
