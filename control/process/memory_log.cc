#include "control/process/memory_log.h"

#include <unistd.h>

#include <fstream>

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

void start_memory_log(Context& context, std::uint64_t every_messages) {
  if (every_messages != 0) log_memory(context, every_messages, 0);
}

}  // namespace mx::control
