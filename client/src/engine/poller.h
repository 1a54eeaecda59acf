// What the engine waits on: one epoll descriptor over its sockets, a wake-up and a timer. wait() and wake() need no
// lock; the rest runs under the engine's.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <span>

#include "client/src/engine/clock.h"

namespace multiplexer::detail {

// Every descriptor that a client has open, in a form that a forked child can read whatever the parent was doing.
class Descriptors {
 public:
  Descriptors() = default;
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors();

  void add(int descriptor);
  void close(int descriptor);
  void close_all();

 private:
  struct Slot {
    std::atomic<int> descriptor;
    Slot* next;
  };

  std::atomic<Slot*> slots_ = nullptr;  // only ever grows
};

class Poller {
 public:
  using Events = std::array<epoll_event, 32>;

  Poller();

  Descriptors& descriptors() { return descriptors_; }
  // Readable whenever wait() would return something.
  int descriptor() const { return epoll_; }

  // Changes what is reported for `socket`; 0 is nothing at all, not even a hang-up. False, with errno, on failure.
  bool watch(int socket, std::uint32_t before, std::uint32_t events, void* owner);

  // Returns what is ready; with `block`, spins for `spin` and then sleeps until something is. A wake-up has no owner.
  std::span<const epoll_event> wait(Events& events, bool block, Duration spin) const;
  void wake() const;

  // Makes a wait end at `time` or before. A system call only when that is sooner than what is set already, so a run of
  // deadlines that never come costs one early wake-up.
  void wake_by(Time time);
  void note_time(Time now);

 private:
  int own(int descriptor, const char* what);

  Descriptors descriptors_;
  int epoll_;
  int wake_;
  int alarm_;
  Time alarm_time_ = kNever;
};

class Timer;

class Timers {
 public:
  explicit Timers(Poller& poller) : poller_(poller) {}

  bool due(Time now) const { return !queue_.empty() && queue_.begin()->first <= now; }
  void run(Time now);

 private:
  friend Timer;
  using Queue = std::multimap<Time, Timer*>;

  Poller& poller_;
  Queue queue_;
};

// Calls its action in the first turn at or after its time. The action may destroy the timer.
class Timer {
 public:
  Timer(Timers& timers, std::function<void()> action) : timers_(timers), action_(std::move(action)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  Time time() const { return time_; }
  void set(Time time);
  void set_if_sooner(Time time) {
    if (time < time_) set(time);
  }
  void cancel();

 private:
  friend Timers;

  Timers& timers_;
  std::function<void()> action_;
  Time time_ = kNever;
  Timers::Queue::iterator position_;
  Timers::Queue::node_type spare_node_;  // so that setting it again allocates nothing
};

}  // namespace multiplexer::detail
