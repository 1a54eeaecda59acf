#include "control/process/host.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "dataplane/routing/peer.h"

namespace mx::control {
namespace {

template <typename Number>
void tighten(std::optional<Number>& limit, Number value) {
  if (!limit || value < *limit) limit = value;
}

// No limit is written as "max" in version 2, and as -1 or a huge number in version 1.
void read_limits_in(const std::filesystem::path& folder, CgroupLimits& limits) {
  double quota_us = 0;
  double period_us = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota_us >> period_us)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota_us;
    std::ifstream(folder / "cpu.cfs_period_us") >> period_us;
  }
  if (quota_us > 0 && period_us > 0) tighten(limits.cpus, quota_us / period_us);
  for (const char* const name : {"memory.max", "memory.limit_in_bytes"}) {
    if (std::uint64_t bytes = 0; std::ifstream(folder / name) >> bytes) tighten(limits.memory_bytes, bytes);
  }
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::filesystem::path& root) {
  CgroupLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  for (std::string path; std::getline(std::getline(std::getline(groups, number, ':'), controllers, ':'), path);) {
    std::filesystem::path folder = root / "sys/fs/cgroup" / controllers;
    read_limits_in(folder, limits);
    for (const auto& step : std::filesystem::path(path).relative_path()) read_limits_in(folder /= step, limits);
  }
  return limits;
}

std::vector<unsigned> allowed_cpus() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof set, &set);
  std::vector<unsigned> cpus;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

void run_only_on(const std::vector<unsigned>& cpus) {
  cpu_set_t set{};
  for (const unsigned cpu : cpus) CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) < 0) {
    throw std::runtime_error("--cpus: this process may not run on CPU " + std::to_string(cpus.front()));
  }
}

unsigned default_shards(std::size_t allowed_cpus, const CgroupLimits& limits) {
  constexpr std::uint64_t kBytesOfAShard = 24 << 20;  // that --max-memory does not count
  const double usable = std::min(static_cast<double>(allowed_cpus), std::ceil(limits.cpus.value_or(INFINITY)));
  const std::uint64_t affordable = limits.memory_bytes.value_or(UINT64_MAX) / 4 / kBytesOfAShard;
  const double shards = std::min(usable - 1, static_cast<double>(affordable));
  return static_cast<unsigned>(std::clamp<double>(shards, 1, dataplane::kMaxShards - 1));
}

std::uint64_t default_max_memory_bytes(const CgroupLimits& limits) {
  const std::uint64_t host_bytes = sysconf(_SC_PHYS_PAGES) * getpagesize();
  return std::min(host_bytes, limits.memory_bytes.value_or(host_bytes)) / 2;
}

dataplane::BusyPoll default_busy_poll(const CgroupLimits& limits) {
  using std::chrono::microseconds;
  return {microseconds(50), microseconds(limits.cpus.value_or(INFINITY) > 1 ? 200 : 50)};
}

std::uint64_t raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace mx::control
