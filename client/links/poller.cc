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

constexpr core::LinkId kBellBit = core::LinkId{1} << 63;
// When every link is in shared memory, the kernel has only their ends and the alarm to tell.
constexpr Duration kBetweenAskingKernel = std::chrono::microseconds(100);

int control(int epoll, int change, int descriptor, std::uint32_t events, core::LinkId link = 0) {
  epoll_event event{.events = events, .data = {.u64 = link}};
  return epoll_ctl(epoll, change, descriptor, &event);
}

// Edge-triggered, so that it never has to be read.
void watch_signal(int epoll, int descriptor) {
  mx::or_throw(control(epoll, EPOLL_CTL_ADD, descriptor, EPOLLIN | EPOLLET), "epoll_ctl");
}

std::size_t wait_on(int epoll, std::span<epoll_event> events, bool block) {
  return std::max(0, epoll_wait(epoll, events.data(), static_cast<int>(events.size()), block ? -1 : 0));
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

int Poller::descriptor() {
  rings_.always_ring();
  if (!rings_.announce_sleep()) wake();
  return epoll_;
}

void Poller::watch(int socket, core::LinkId link) {
  mx::or_throw(control(epoll_, EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, link), "epoll_ctl");
  ++sockets_;
}

void Poller::forget(int socket) {
  control(epoll_, EPOLL_CTL_DEL, socket, 0);
  --sockets_;
}

bool Poller::watch_bell(int bell, core::LinkId link) {
  return control(epoll_, EPOLL_CTL_ADD, bell, EPOLLIN, link | kBellBit) == 0;
}

void Poller::forget_bell(int bell) { control(epoll_, EPOLL_CTL_DEL, bell, 0); }

std::span<const core::Readiness> Poller::wait(Ready& ready, bool block, Duration spin) {
  const std::span<core::Readiness> all(ready);
  const std::span<core::Readiness> of_rings = all.first(all.size() / 2);
  const bool spins = block && spin > Duration::zero();
  if (rings_.size() == 0 && !spins) return all.first(ask_kernel(all, block));

  const SystemClock clock;
  core::Time now = clock.now();
  for (const core::Time end = spins ? core::after(now, spin) : now;; now = clock.now()) {
    std::size_t count = rings_.take_ready(of_rings);
    const bool sleeps = block && count == 0 && now >= end;
    if (sleeps && rings_.announce_sleep()) {
      count = ask_kernel(all, true);
      kernel_asked_at_ = clock.now();
      return all.first(count + rings_.take_ready(all.subspan(count)));
    }
    if (is_kernels_turn(now)) count += ask_kernel(all.subspan(count), false);
    if (count != 0 || !block) return all.first(count);
  }
}

bool Poller::is_kernels_turn(core::Time now) {
  if (!mx::proto::take_flag(kernel_has_news_) && sockets_ <= rings_.size() && rings_.size() != 0 &&
      !rings_.always_rings() && now - kernel_asked_at_ < kBetweenAskingKernel) {
    return false;
  }
  kernel_asked_at_ = now;
  return true;
}

std::size_t Poller::ask_kernel(std::span<core::Readiness> ready, bool block) {
  std::array<epoll_event, std::tuple_size_v<Ready>> events;
  const std::size_t count = wait_on(epoll_, std::span(events).first(ready.size()), block);
  for (std::size_t index = 0; index < count; ++index) {
    const std::uint32_t bits = events[index].events;
    const std::uint64_t token = events[index].data.u64;
    ready[index] = {.link = token & ~kBellBit,
                    .readable = (bits & EPOLLIN) != 0,
                    .writable = (bits & (EPOLLOUT | EPOLLERR)) != 0,
                    .hung_up = (bits & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0,
                    .of_bell = (token & kBellBit) != 0};
  }
  return count;
}

void Poller::wake() const {
  eventfd_write(wake_, 1);
  kernel_has_news_ = true;
}

void Poller::set_alarm(core::Time time) {
  alarm_time_ = time;
  const auto since_boot = std::max(time.time_since_epoch(), Duration(1));  // 0 would disarm it
  const auto seconds = std::chrono::floor<std::chrono::seconds>(since_boot);
  const itimerspec setting{.it_value = {.tv_sec = seconds.count(), .tv_nsec = (since_boot - seconds).count()}};
  timerfd_settime(alarm_, TFD_TIMER_ABSTIME, &setting, nullptr);
}

Watcher::Watcher(Poller& poller)
    : poller_(poller),
      epoll_(poller.descriptors().add(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      wake_(poller.descriptors().add(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {
  poller_.rings_.share();
  watch_signal(epoll_, wake_);
  mx::or_throw(control(epoll_, EPOLL_CTL_ADD, poller_.epoll_, EPOLLIN), "epoll_ctl");
}

void Watcher::wait(Duration spin) const {
  std::array<epoll_event, 2> events;
  bool is_woken = false;
  if (spin > Duration::zero()) {
    const SystemClock clock;
    for (const core::Time end = core::after(clock.now(), spin); !is_woken && clock.now() < end;) {
      if (!deaf_ && poller_.rings_.any_ready()) return;
      is_woken = wait_on(epoll_, events, false) != 0;
    }
  }
  if (!is_woken && !deaf_ && !poller_.rings_.announce_sleep()) return;
  if (!is_woken) wait_on(epoll_, events, true);
  poller_.kernel_has_news_ = true;
}

void Watcher::wake() const { eventfd_write(wake_, 1); }

// Whoever polled meanwhile has taken back the requests for the bell.
void Watcher::set_deaf(bool deaf) {
  if (deaf_.exchange(deaf) == deaf) return;
  control(epoll_, EPOLL_CTL_MOD, poller_.epoll_, deaf ? 0 : std::uint32_t{EPOLLIN});
  if (!deaf && !poller_.rings_.announce_sleep()) wake();
}

}  // namespace multiplexer::links
