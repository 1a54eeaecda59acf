// Signal handlers, the terminal's key-by-key mode, and the console thread that waits for both.
#include "client/libraries/device/console.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "lib/thread.h"
#include "multiplexer/device/log.h"

namespace multiplexer::device {
namespace {

// All that a signal handler touches. The descriptor is never closed, since a handler may still be running.
struct SignalState {
  std::atomic<int> wake_fd{-1};
  std::atomic<int> first_signal{0};
  std::atomic<bool> terminal_changed{false};
  termios terminal{};
};
SignalState signal_state;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables): a handler has no argument

void restore_terminal() {
  if (signal_state.terminal_changed.exchange(false)) {
    tcsetattr(STDIN_FILENO, TCSANOW, &signal_state.terminal);
  }
}

extern "C" void on_device_signal(int signal) {
  const int saved_errno = errno;
  int none = 0;
  if (!signal_state.first_signal.compare_exchange_strong(none, signal) && signal == SIGINT) {
    restore_terminal();
    std::abort();
  }
  eventfd_write(signal_state.wake_fd, 1);
  errno = saved_errno;
}

// False if standard input cannot give keys.
bool prepare_terminal() {
  if (tcgetattr(STDIN_FILENO, &signal_state.terminal) != 0) {
    return errno != EBADF;  // a pipe or a file is read as it is
  }
  // The kernel would stop a background job at its first read of the terminal.
  if (const pid_t foreground = tcgetpgrp(STDIN_FILENO); foreground != -1 && foreground != getpgrp()) {
    log(Severity::WARNING, "this device is a background job and reads no keys; SIGTERM shuts it down");
    return false;
  }
  termios by_key = signal_state.terminal;
  by_key.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
  by_key.c_cc[VMIN] = 1;
  by_key.c_cc[VTIME] = 0;
  signal_state.terminal_changed = true;
  tcsetattr(STDIN_FILENO, TCSANOW, &by_key);
  return true;
}

}  // namespace

Console::Console(Controller& controller, Options options)
    : controller_(controller), catch_signals_(options.catch_signals) {
  const bool read_keys = options.read_keys && prepare_terminal();
  if (signal_state.wake_fd == -1) {
    signal_state.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  }
  if (signal_state.wake_fd == -1) {
    const int cause = errno;
    restore_terminal();
    throw std::system_error(cause, std::generic_category(), "eventfd");
  }
  signal_state.first_signal = 0;
  if (catch_signals_) {
    struct sigaction action {};
    action.sa_handler = on_device_signal;
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, &previous_interrupt_);
    sigaction(SIGTERM, &action, &previous_terminate_);
  }
  thread_ = mx::start_thread("mx-console", [this, read_keys] { watch(read_keys); });
}

Console::~Console() {
  ending_ = true;
  eventfd_write(signal_state.wake_fd, 1);
  thread_.join();
  restore_terminal();
  if (catch_signals_) {
    sigaction(SIGINT, &previous_interrupt_, nullptr);
    sigaction(SIGTERM, &previous_terminate_, nullptr);
  }
}

void Console::watch(bool read_keys) {
  std::array<pollfd, 2> sources{{{signal_state.wake_fd, POLLIN, 0}, {read_keys ? STDIN_FILENO : -1, POLLIN, 0}}};
  bool signalled = false;
  while (!ending_) {
    if (poll(sources.data(), sources.size(), -1) <= 0) {
      continue;
    }
    eventfd_t count = 0;
    eventfd_read(signal_state.wake_fd, &count);
    if (const int signal = signal_state.first_signal; signal != 0 && !signalled) {
      signalled = true;
      log(Severity::INFO,
          fmt::format("Received {}: shutting down. SIGINT now aborts.", signal == SIGINT ? "SIGINT" : "SIGTERM"));
      controller_.shut_down();
    }
    if (sources[1].revents != 0 && !pass_on_keys()) {
      sources[1].fd = -1;
    }
  }
}

// False at the end of standard input.
bool Console::pass_on_keys() {
  char key = 0;
  const ssize_t count = read(STDIN_FILENO, &key, 1);
  if (count == 1) {
    controller_.press(key);
  }
  return count == 1 || (count < 0 && (errno == EINTR || errno == EAGAIN));
}

}  // namespace multiplexer::device
