// What a client waits on: its rings, and one epoll descriptor over its sockets, a wake-up and an alarm. wake() is for
// any thread, wait() for one at a time, and the rest for the one that is in the core.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "client/links/host.h"
#include "client/links/ring_set.h"

namespace multiplexer::links {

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
  RingSet& rings() { return rings_; }
  // For another event loop. From here on it is readable whenever wait() would return at once.
  int descriptor();

  // Reports each change of `socket`'s readiness once. Throws std::system_error.
  void watch(int socket, core::LinkId link);
  void forget(int socket);
  // Reports a bell for as long as it has input. Returns whether it could be added.
  bool watch_bell(int bell, core::LinkId link);
  void forget_bell(int bell);

  // Returns what is ready; with `block`, spins for `spin` and then sleeps until something is, or until it is woken.
  std::span<const core::Readiness> wait(Ready& ready, bool block, core::Duration spin = {});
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
  friend class Watcher;

  void set_alarm(core::Time time);
  std::size_t ask_kernel(std::span<core::Readiness> ready, bool block);
  bool is_kernels_turn(core::Time now);

  Descriptors descriptors_;
  int epoll_;
  int wake_;
  int alarm_;
  core::Time alarm_time_ = core::kNever;
  RingSet rings_;
  std::atomic<std::size_t> sockets_ = 0;
  mutable std::atomic<bool> kernel_has_news_ = false;
  core::Time kernel_asked_at_;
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
  Poller& poller_;
  int epoll_;
  int wake_;
  std::atomic<bool> deaf_ = false;
};

}  // namespace multiplexer::links
