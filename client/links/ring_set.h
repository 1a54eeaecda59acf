// The rings that a client reads. A thread that polls looks at them itself, and so spares the broker a system call; one
// that is about to sleep asks the broker to ring the bell instead. Any thread.
#pragma once

#include <mutex>
#include <vector>

#include "client/core/link.h"
#include "proto/ring.h"

namespace multiplexer::links {

struct RingWatch {
  mx::proto::SharedRings& memory;
  const core::LinkId link;
  // Set when the link answers kWait, and cleared when that is reported.
  std::atomic<bool> wants_input = false;
  std::atomic<bool> wants_room = false;

  bool has_input() const { return wants_input && memory.to_peer.has_input(); }
  bool has_room() const { return wants_room && memory.to_broker.has_room(); }
};

class RingSet {
 public:
  // Before a second thread looks at it. Until then it takes no lock.
  void share() { is_shared_ = true; }
  // From here on the bell rings for all input, for a loop that sleeps on the descriptor whenever it likes.
  void always_ring() { always_rings_ = true; }
  bool always_rings() const { return always_rings_; }

  std::size_t size() const { return size_; }

  void add(RingWatch& watch) {
    const auto held = lock();
    watches_.push_back(&watch);
    ++size_;
  }
  void remove(RingWatch& watch) {
    const auto held = lock();
    size_ -= std::erase(watches_, &watch);
  }

  // For a link that has read all. False when there is more after all.
  bool await_input(RingWatch& watch) const {
    watch.wants_input.store(true, std::memory_order_release);
    return !always_rings_ || ask_for_bell(watch);
  }

  // For the one thread that polls. Reports each once, and takes back the requests for the bell.
  std::size_t take_ready(std::span<core::Readiness> ready) {
    const auto held = lock();
    std::size_t count = 0;
    for (RingWatch* const watch : watches_) {
      if (!always_rings_) mx::proto::take_flag(watch->memory.to_peer.reader_sleeps);
      const core::Readiness readiness{watch->link, watch->has_input(), watch->has_room()};
      if ((!readiness.readable && !readiness.writable) || count == ready.size()) continue;
      if (readiness.readable) watch->wants_input.store(false, std::memory_order_relaxed);
      if (readiness.writable) watch->wants_room.store(false, std::memory_order_relaxed);
      ready[count++] = readiness;
    }
    return count;
  }

  bool any_ready() {
    const auto held = lock();
    return std::ranges::any_of(watches_,
                               [](const RingWatch* watch) { return watch->has_input() || watch->has_room(); });
  }

  // False when input has come, and the caller must not sleep. A link that lacks room has asked for the bell itself.
  bool announce_sleep() {
    if (size_ == 0) return true;
    const auto held = lock();
    return std::ranges::count_if(watches_,
                                 [](RingWatch* watch) { return watch->wants_input && !ask_for_bell(*watch); }) == 0;
  }

 private:
  static bool ask_for_bell(RingWatch& watch) {
    watch.memory.to_peer.reader_sleeps.store(1);
    return !watch.memory.to_peer.has_input();
  }
  std::unique_lock<std::mutex> lock() { return is_shared_ ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>(); }

  std::mutex mutex_;
  std::vector<RingWatch*> watches_;
  std::atomic<std::size_t> size_ = 0;
  bool is_shared_ = false;
  bool always_rings_ = false;
};

}  // namespace multiplexer::links
