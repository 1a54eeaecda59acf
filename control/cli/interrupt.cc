#include "control/cli/interrupt.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "control/cli/output.h"

namespace mx::cli {
namespace {

std::atomic<bool> signal_came = false;

int wake_descriptor() {
  static const int descriptor = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  return descriptor;
}

void note_signal(int /*number*/) {
  const int saved = errno;
  signal_came = true;
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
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
  std::signal(SIGINT, note_signal);
  std::signal(SIGTERM, note_signal);
}

bool interrupted() { return signal_came; }

void wait_until(Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now());
  pollfd wake{wake_descriptor(), POLLIN, 0};
  ::poll(&wake, 1, static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT32_MAX)));
  eventfd_t count = 0;
  ::eventfd_read(wake.fd, &count);
}

void wake_main_thread() { ::eventfd_write(wake_descriptor(), 1); }

}  // namespace mx::cli
