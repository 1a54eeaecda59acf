// The system calls behind a client's waiting. See poller.h for the threads.
#include "client/links/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "proto/descriptor.h"

namespace multiplexer::links {
namespace {

using core::Duration;

int control(int epoll, int change, int descriptor, std::uint32_t events, core::LinkId link = 0) {
  epoll_event event{.events = events, .data = {.u64 = link}};
  return epoll_ctl(epoll, change, descriptor, &event);
}

// Edge-triggered, so that it never has to be read.
void watch_signal(int epoll, int descriptor) {
  mx::or_throw(control(epoll, EPOLL_CTL_ADD, descriptor, EPOLLIN | EPOLLET), "epoll_ctl");
}

std::size_t wait_on(int epoll, std::span<epoll_event> events, bool block, Duration spin) {
  const auto poll = [&](int timeout_ms) {
    return std::max(0, epoll_wait(epoll, events.data(), static_cast<int>(events.size()), timeout_ms));
  };
  std::size_t count = 0;
  if (block && spin > Duration::zero()) {
    const SystemClock clock;
    for (const core::Time end = core::after(clock.now(), spin); count == 0 && clock.now() < end;) count = poll(0);
  }
  return count != 0 ? count : poll(block ? -1 : 0);
}

}  // namespace

Descriptors::~Descriptors() {
  close_all();
  for (const Slot* slot = slots_; slot != nullptr;) delete std::exchange(slot, slot->next);
}

int Descriptors::add(int descriptor, const char* what) {
  mx::or_throw(descriptor, what);
  for (Slot* slot = slots_; slot != nullptr; slot = slot->next) {
    if (slot->descriptor < 0) {
      return slot->descriptor = descriptor;
    }
  }
  slots_ = new Slot{descriptor, slots_};
  return descriptor;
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
    : epoll_(descriptors_.add(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      wake_(descriptors_.add(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")),
      alarm_(descriptors_.add(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create")) {
  watch_signal(epoll_, wake_);
  watch_signal(epoll_, alarm_);
}

void Poller::watch(int socket, core::LinkId link) {
  mx::or_throw(control(epoll_, EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, link), "epoll_ctl");
}

void Poller::forget(int socket) { control(epoll_, EPOLL_CTL_DEL, socket, 0); }

std::span<const core::Readiness> Poller::wait(Ready& ready, bool block, Duration spin) const {
  std::array<epoll_event, std::tuple_size_v<Ready>> events;
  const std::size_t count = wait_on(epoll_, events, block, spin);
  for (std::size_t index = 0; index < count; ++index) {
    const std::uint32_t bits = events[index].events;
    ready[index] = {.link = events[index].data.u64,
                    .readable = (bits & EPOLLIN) != 0,
                    .writable = (bits & (EPOLLOUT | EPOLLERR)) != 0,
                    .hung_up = (bits & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0};
  }
  return {ready.data(), count};
}

void Poller::wake() const { eventfd_write(wake_, 1); }

void Poller::set_alarm(core::Time time) {
  alarm_time_ = time;
  const auto since_boot = std::max(time.time_since_epoch(), Duration(1));  // 0 would disarm it
  const auto seconds = std::chrono::floor<std::chrono::seconds>(since_boot);
  const itimerspec setting{.it_value = {.tv_sec = seconds.count(), .tv_nsec = (since_boot - seconds).count()}};
  timerfd_settime(alarm_, TFD_TIMER_ABSTIME, &setting, nullptr);
}

Watcher::Watcher(Poller& poller)
    : watched_(poller.descriptor()),
      epoll_(poller.descriptors().add(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      wake_(poller.descriptors().add(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {
  watch_signal(epoll_, wake_);
  mx::or_throw(control(epoll_, EPOLL_CTL_ADD, watched_, EPOLLIN), "epoll_ctl");
}

void Watcher::wait(Duration spin) const {
  std::array<epoll_event, 2> events;
  wait_on(epoll_, events, true, spin);
}

void Watcher::wake() const { eventfd_write(wake_, 1); }

void Watcher::set_deaf(bool deaf) {
  if (std::exchange(deaf_, deaf) != deaf) control(epoll_, EPOLL_CTL_MOD, watched_, deaf ? 0 : std::uint32_t{EPOLLIN});
}

}  // namespace multiplexer::links
