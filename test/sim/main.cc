// simulation [COUNT [FIRST_SEED]]: runs that many seeds, and stops at the first that fails.
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>

#include "control/process/values.h"
#include "test/sim/run.h"

namespace {

constexpr std::uint64_t kDefaultSeeds = 400;

std::string replay_line;

// A crash must name its seed too.
void on_crash(int signal) {
  if (write(STDERR_FILENO, replay_line.data(), replay_line.size()) < 0) _exit(1);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// A simulation that no longer reaches a fault would pass for ever.
bool has_reached_everything(mx::sim::Tally& tally) {
  bool complete = true;
  for (const char* const name : {"deliveries",
                                 "waits",
                                 "no_receiver",
                                 "routing_off",
                                 "all_full",
                                 "key_not_taken",
                                 "queue_full",
                                 "not_connected",
                                 "peer_gone",
                                 "closing",
                                 "no_rule",
                                 "peer_closed",
                                 "read_failed",
                                 "write_failed",
                                 "bad_checksum",
                                 "refused",
                                 "replaced",
                                 "silence",
                                 "stopping",
                                 "memory_limit",
                                 "superseded",
                                 "expired",
                                 "values from snapshots",
                                 "throttled"}) {
    if (tally[name] > 0) continue;
    fmt::print(stderr, "no seed led to {}\n", name);
    complete = false;
  }
  return complete;
}

}  // namespace

int main(int count, char** arguments) try {
  const std::uint64_t seeds = count > 1 ? mx::control::parse_count(arguments[1], 1, UINT32_MAX) : kDefaultSeeds;
  const std::uint64_t first = count > 2 ? mx::control::parse_count(arguments[2], 0, INT64_MAX) : 1;
  for (const int signal : {SIGSEGV, SIGABRT, SIGBUS, SIGTERM}) std::signal(signal, on_crash);
  mx::sim::Tally tally;
  for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
    replay_line = fmt::format("seed {0} failed; replay it with: {1} 1 {0}\n", seed, arguments[0]);
    mx::sim::run_seed(seed, tally);
  }
  replay_line.clear();
  fmt::print("{} seeds passed\n", seeds);
  for (const auto& [name, times] : tally) {
    if (times > 0) fmt::print("{:>12} {}\n", times, name);
  }
  return seeds < kDefaultSeeds || has_reached_everything(tally) ? 0 : 1;
} catch (const std::exception& failure) {
  fmt::print(stderr, "{}\n{}", failure.what(), replay_line);
  return 1;
}
