// What the host and the cgroup allow this process. Main thread.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "dataplane/shard/spin.h"

namespace mx::control {

struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<std::uint64_t> memory_bytes;
};

// The tightest of the process's cgroup and those above it, version 1 or 2. `root` stands for "/" in tests.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

// The calling thread's affinity mask.
std::vector<unsigned> allowed_cpus();
void run_only_on(const std::vector<unsigned>& cpus);

// The CPUs that the mask and the quota allow, less one for everything else, and at least one. No more than a quarter
// of the cgroup's memory holds, or the kernel could kill a broker that keeps to --max-memory.
unsigned default_shards(std::size_t allowed_cpus, const CgroupLimits& limits);
// Half of the host's memory or the cgroup's: the rest is for socket buffers, tables and recording backlogs.
std::uint64_t default_max_memory_bytes(const CgroupLimits& limits);
// 50 to 200 µs, as docs/performance.md explains. Under a quota of one CPU or less, a shard that spins all the time
// would get the process paused, so there it stays at 50.
dataplane::BusyPoll default_busy_poll(const CgroupLimits& limits);

// Raises the soft limit to the hard one, and returns it.
std::uint64_t raise_descriptor_limit();

}  // namespace mx::control
