#include "control/cli/interrupt.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <ctime>

#include "control/cli/command.h"
#include "control/cli/output.h"

namespace mx::cli {
namespace {

constexpr timespec kTick{.tv_nsec = 250'000'000};
constexpr int kMostIdleTicks = 6;
constexpr int kMostTicks = 40;

std::atomic<bool> signal_came = false;
std::atomic<int> ticks = 0;
std::atomic<int> idle_ticks = 0;
std::atomic<int> status_so_far = kSucceeded;
timer_t ticker;

// In a handler, since the main thread may be in a write that never ends.
void on_tick(int /*number*/) {
  if (++idle_ticks < kMostIdleTicks && ++ticks < kMostTicks) return;
  constexpr std::string_view kNotice =
      "mxcontrol: stopped without waiting longer for the output or a broker; the output may lack its end\n";
  pollfd room{STDERR_FILENO, POLLOUT, 0};
  if (::poll(&room, 1, 0) > 0 && room.revents == POLLOUT)
    std::ignore = ::write(room.fd, kNotice.data(), kNotice.size());
  ::_exit(status_so_far);
}

int wake_descriptor() {
  static const int descriptor = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  return descriptor;
}

void note_signal(int /*number*/) {
  const int saved = errno;
  signal_came = true;
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
  const itimerspec every_tick{kTick, kTick};
  ::timer_settime(ticker, 0, &every_tick, nullptr);
  wake_main_thread();
  errno = saved;
}

}  // namespace

Deadline deadline_in(double seconds) {
  const auto wait = std::chrono::ceil<Deadline::duration>(std::chrono::duration<double>(seconds));
  return seconds > 0 ? Deadline::clock::now() + wait : kNever;
}

bool has_passed(Deadline deadline) { return Deadline::clock::now() >= deadline; }

void catch_interrupts() {
  if (wake_descriptor() < 0) throw_errno("cannot make an eventfd");  // made here, never in the handler
  if (::timer_create(CLOCK_MONOTONIC, nullptr, &ticker) != 0) throw_errno("cannot make a timer");  // sends SIGALRM
  std::signal(SIGALRM, on_tick);
  std::signal(SIGINT, note_signal);
  std::signal(SIGTERM, note_signal);
}

bool interrupted() { return signal_came; }

void note_progress() { idle_ticks.store(0, std::memory_order_relaxed); }

void note_failure() { status_so_far = kFailed; }

void wait_until(Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now());
  pollfd wake{wake_descriptor(), POLLIN, 0};
  ::poll(&wake, 1, static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT32_MAX)));
  eventfd_t count = 0;
  ::eventfd_read(wake.fd, &count);
}

void wake_main_thread() { ::eventfd_write(wake_descriptor(), 1); }

}  // namespace mx::cli
