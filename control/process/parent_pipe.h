// Ends mxd or mxcontrol with the test that started it, as the Multiplexer's test harness expects. Main thread.
#pragma once

#include <absl/strings/numbers.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

namespace mx::control {

// Sends this process SIGTERM when the other end of the pipe MX_TEST_PARENT_FD closes. Call it before opening anything:
// a grandchild may inherit the variable without the pipe, and its number must not mean something else by then.
inline void end_with_parent_test() {
  const char* const text = std::getenv("MX_TEST_PARENT_FD");
  int pipe = -1;
  struct stat facts {};
  if (text == nullptr || !absl::SimpleAtoi(text, &pipe) || fstat(pipe, &facts) != 0 || !S_ISFIFO(facts.st_mode)) return;
  std::thread([pipe] {
    pollfd end{pipe, 0, 0};
    while (poll(&end, 1, -1) < 0 && errno == EINTR) continue;
    if ((end.revents & POLLHUP) != 0) kill(getpid(), SIGTERM);
  }).detach();
}

}  // namespace mx::control
