#include "control/process/test_aids.h"

#include <absl/strings/numbers.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "control/core/context.h"
#include "control/log/log.h"

namespace mx::control {
namespace {

// Resident, and backed by no file. The allocator keeps no count of the bytes in use.
std::uint64_t anonymous_bytes() {
  std::uint64_t mapped_pages = 0;
  std::uint64_t resident_pages = 0;
  std::uint64_t shared_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages >> shared_pages;
  return (resident_pages - shared_pages) * getpagesize();
}

// From the shards' counters, so that no message pays for it. Marks that pass between two looks share a line.
void log_memory(Context& context, std::uint64_t every, std::uint64_t marks_logged) {
  const std::uint64_t messages = context.shards.total(&dataplane::ShardCounters::received_messages);
  const std::uint64_t marks = messages / every;
  if (marks > marks_logged) log::info("memory: heap_in_use={} messages={}", anonymous_bytes(), messages);
  context.scheduler.after(std::chrono::milliseconds(2),
                          [&context, every, marks] { log_memory(context, every, marks); });
}

}  // namespace

std::optional<int> inherited_parent_pipe() {
  const char* const text = std::getenv("MX_TEST_PARENT_FD");
  int descriptor = -1;
  struct stat facts {};
  if (text == nullptr || !absl::SimpleAtoi(text, &descriptor) || fstat(descriptor, &facts) != 0) return std::nullopt;
  return S_ISFIFO(facts.st_mode) ? std::optional(descriptor) : std::nullopt;
}

void start_test_aids(const TestAids& aids, Context& context, const Task& stop) {
  if (aids.memory_log_every != 0) log_memory(context, aids.memory_log_every, 0);
  if (!aids.parent_pipe) return;
  // Not through Asio, which would make the pipe non-blocking for the test's other children too.
  context.scheduler.every(std::chrono::milliseconds(100), [&context, stop, pipe = *aids.parent_pipe] {
    pollfd end{pipe, 0, 0};
    if (context.stopping || poll(&end, 1, 0) <= 0 || (end.revents & POLLHUP) == 0) return;
    log::info("the test that started this broker has ended");
    stop();
  });
}

}  // namespace mx::control
