// The system calls behind the engine's waiting. See poller.h for the threads.
#include "client/src/engine/poller.h"

#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <utility>

namespace multiplexer::detail {

Descriptors::~Descriptors() {
  close_all();
  for (const Slot* slot = slots_; slot != nullptr;) delete std::exchange(slot, slot->next);
}

void Descriptors::add(int descriptor) {
  for (Slot* slot = slots_; slot != nullptr; slot = slot->next) {
    if (slot->descriptor < 0) {
      slot->descriptor = descriptor;
      return;
    }
  }
  slots_ = new Slot{descriptor, slots_};
}

void Descriptors::close(int descriptor) {
  // Forgotten first, so that a child forked in between cannot close a number that has a new owner.
  for (Slot* slot = slots_; slot != nullptr; slot = slot->next) {
    if (slot->descriptor == descriptor) slot->descriptor = -1;
  }
  ::close(descriptor);
}

void Descriptors::close_all() {
  for (Slot* slot = slots_; slot != nullptr; slot = slot->next) {
    if (const int descriptor = slot->descriptor.exchange(-1); descriptor >= 0) ::close(descriptor);
  }
}

Poller::Poller()
    : epoll_(own(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      wake_(own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")),
      alarm_(own(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create")) {
  // Edge-triggered, so that neither ever has to be read.
  if (!watch(wake_, 0, EPOLLIN | EPOLLET, nullptr) || !watch(alarm_, 0, EPOLLIN | EPOLLET, nullptr)) {
    throw std::system_error(errno, std::generic_category(), "epoll_ctl");
  }
}

int Poller::own(int descriptor, const char* what) {
  if (descriptor < 0) throw std::system_error(errno, std::generic_category(), what);
  descriptors_.add(descriptor);
  return descriptor;
}

bool Poller::watch(int socket, std::uint32_t before, std::uint32_t events, void* owner) {
  if (events == before) return true;
  epoll_event event{.events = events, .data = {.ptr = owner}};
  const int change = events == 0 ? EPOLL_CTL_DEL : EPOLL_CTL_MOD;
  return epoll_ctl(epoll_, before == 0 ? EPOLL_CTL_ADD : change, socket, &event) == 0;
}

std::span<const epoll_event> Poller::wait(Events& events, bool block, Duration spin) const {
  const auto poll = [&](int timeout_ms) {
    return std::max(0, epoll_wait(epoll_, events.data(), static_cast<int>(events.size()), timeout_ms));
  };
  std::size_t count = 0;
  if (block && spin > Duration::zero()) {
    for (const Time end = after(Clock::now(), spin); count == 0 && Clock::now() < end;) count = poll(0);
  }
  if (count == 0) count = poll(block ? -1 : 0);
  return {events.data(), count};
}

void Poller::wake() const { eventfd_write(wake_, 1); }

void Poller::wake_by(Time time) {
  if (time >= alarm_time_) return;
  alarm_time_ = time;
  const auto since_boot = std::max(time.time_since_epoch(), Duration(1));  // 0 would disarm it
  const auto seconds = std::chrono::floor<std::chrono::seconds>(since_boot);
  const itimerspec setting{.it_value = {.tv_sec = seconds.count(), .tv_nsec = (since_boot - seconds).count()}};
  timerfd_settime(alarm_, TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Poller::note_time(Time now) {
  if (alarm_time_ <= now) alarm_time_ = kNever;
}

void Timers::run(Time now) {
  // No more than there are, so that a timer that sets itself for now waits for the next turn.
  for (std::size_t budget = queue_.size(); budget > 0 && due(now); --budget) {
    Timer& timer = *queue_.begin()->second;
    timer.cancel();
    const std::function<void()> action = timer.action_;
    action();
  }
  poller_.note_time(now);
  if (!queue_.empty()) poller_.wake_by(queue_.begin()->first);
}

void Timer::set(Time time) {
  cancel();
  if (time == kNever) return;
  if (spare_node_.empty()) {
    position_ = timers_.queue_.emplace(time, this);
  } else {
    spare_node_.key() = time;
    position_ = timers_.queue_.insert(std::move(spare_node_));
  }
  time_ = time;
  timers_.poller_.wake_by(time);
}

void Timer::cancel() {
  if (std::exchange(time_, kNever) != kNever) spare_node_ = timers_.queue_.extract(position_);
}

}  // namespace multiplexer::detail
