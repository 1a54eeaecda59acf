// A clock that moves only when told, and a scheduler whose timers and workers run only when stepped.
#pragma once

#include <array>
#include <deque>
#include <map>

#include "control/core/scheduler.h"

namespace mx::rig {

using dataplane::Duration;
using dataplane::Instant;

class FakeClock final : public dataplane::Clock {
 public:
  explicit FakeClock(Duration ahead = {}) { time += ahead; }

  Instant now() const override { return time += each_reading; }
  Duration thread_time() const override { return thread_time_ += each_thread_reading; }
  std::uint64_t microseconds_since_1970() const override {
    return time.time_since_epoch() / std::chrono::microseconds(1);
  }

  mutable Instant time{std::chrono::hours(1)};
  // These make whatever lies between two readings slow.
  Duration each_reading{};
  Duration each_thread_reading{};

 private:
  mutable Duration thread_time_{};
};

class FakeScheduler final : public control::Scheduler {
 public:
  explicit FakeScheduler(const FakeClock& clock) : clock_(clock) {}

  void after(Duration delay, control::Task task) override { timers_.emplace(clock_.time + delay, std::move(task)); }
  void offload(control::Lane lane, std::function<control::Task()> work) override {
    lanes_[static_cast<std::size_t>(lane)].push_back(std::move(work));
  }

  Instant next_due() const { return timers_.empty() ? Instant::max() : timers_.begin()->first; }
  bool has_due_task() const { return next_due() <= clock_.time; }
  void run_due_task() { timers_.extract(timers_.begin()).mapped()(); }

  bool has_work(std::size_t lane) const { return !lanes_[lane].empty(); }
  void run_work(std::size_t lane) {
    if (control::Task then = lanes_[lane].front()()) after({}, std::move(then));
    lanes_[lane].pop_front();
  }

 private:
  const FakeClock& clock_;
  std::multimap<Instant, control::Task> timers_;
  std::array<std::deque<std::function<control::Task()>>, control::kLanes> lanes_;
};

}  // namespace mx::rig
