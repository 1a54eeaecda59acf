// What a client waits on: one epoll descriptor over its sockets, a wake-up and an alarm. wait() and wake() are for any
// thread; the rest is for the one that is in the core.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "client/core/link.h"
#include "client/core/time.h"

namespace multiplexer::links {

class SystemClock final : public core::Clock {
 public:
  core::Time now() const override { return std::chrono::steady_clock::now(); }
};

// Every descriptor that a client has open, in a form that a forked child can read whatever the parent was doing.
class Descriptors {
 public:
  Descriptors() = default;
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors();

  // Throws std::system_error, naming `what`, for the -1 of a call that failed.
  int add(int descriptor, const char* what);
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
  using Ready = std::array<core::Readiness, 32>;

  Poller();

  Descriptors& descriptors() { return descriptors_; }
  // Readable whenever wait() would return at once.
  int descriptor() const { return epoll_; }

  // Reports each change of `socket`'s readiness once. Throws std::system_error.
  void watch(int socket, core::LinkId link);
  void forget(int socket);

  // Returns what is ready; with `block`, spins for `spin` and then sleeps until something is, or until it is woken.
  std::span<const core::Readiness> wait(Ready& ready, bool block, core::Duration spin = {}) const;
  void wake() const;

  // Makes a wait end at `time` or before. A system call only when that is sooner than what is set already, so a run of
  // deadlines that never come costs one early wake-up.
  void wake_by(core::Time time) {
    if (time < alarm_time_) set_alarm(time);
  }
  void note_time(core::Time now) {
    if (alarm_time_ <= now) alarm_time_ = core::kNever;
  }

 private:
  void set_alarm(core::Time time);

  Descriptors descriptors_;
  int epoll_;
  int wake_;
  int alarm_;
  core::Time alarm_time_ = core::kNever;
};

// Where a thread sleeps until a Poller is ready, without taking what it has. It can be made deaf to the Poller while it
// sleeps, so that another thread waits there in its place and is the only one that is woken.
class Watcher {
 public:
  explicit Watcher(Poller& poller);

  void wait(core::Duration spin) const;
  void wake() const;
  void set_deaf(bool deaf);

 private:
  int watched_;
  int epoll_;
  int wake_;
  bool deaf_ = false;
};

}  // namespace multiplexer::links
