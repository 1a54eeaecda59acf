#include "control/cli/host_checks.h"

#include <fmt/core.h>
#include <linux/io_uring.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>

namespace mx::cli {
namespace {

using Verdict = Finding::Verdict;
using Path = std::filesystem::path;

// Empty when the file is absent.
std::string first_line_of(const Path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

std::uint64_t number_in(const Path& path) { return std::strtoull(first_line_of(path).c_str(), nullptr, 10); }

std::vector<Path> entries_of(const Path& folder) {
  std::error_code absent;
  std::vector<Path> entries(std::filesystem::directory_iterator(folder, absent), {});
  std::sort(entries.begin(), entries.end());
  return entries;
}

Verdict dpdk_lacks(const HostQuestion& host) { return host.for_dpdk ? Verdict::kFailure : Verdict::kNote; }

Finding check_io_uring(const HostQuestion& host) {
  io_uring_params parameters{.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN};
  const long ring = ::syscall(__NR_io_uring_setup, 8, &parameters);
  const int cause = errno;
  if (ring >= 0) {
    ::close(static_cast<int>(ring));
    return {"io_uring", Verdict::kOk, "available"};
  }
  std::string advice = "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile";
  if (cause == EINVAL) advice = "run Linux 6.1 or later";
  if (cause == ENOMEM) advice = "raise the locked-memory limit: ulimit -l 8192";
  if (number_in(host.root / "proc/sys/kernel/io_uring_disabled") != 0) advice = "sysctl kernel.io_uring_disabled=0";
  return {"io_uring", Verdict::kWarning, fmt::format("unavailable ({}), so mxd will use epoll", std::strerror(cause)),
          advice};
}

// The hard limit counts, since mxd raises its soft limit to it.
Finding check_open_files(const HostQuestion& host) {
  constexpr std::uint64_t kOwnFiles = 100;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const std::uint64_t needed = host.connections + kOwnFiles;
  if (limit.rlim_max >= needed) return {"open files", Verdict::kOk, fmt::format("up to {}", limit.rlim_max)};
  return {"open files", Verdict::kFailure,
          fmt::format("up to {}, too few for {} connections", limit.rlim_max, host.connections),
          fmt::format("set LimitNOFILE={} in the unit, or nofile in /etc/security/limits.conf", needed)};
}

Finding check_locked_memory(const HostQuestion& host) {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return {"locked memory", Verdict::kOk, "unlimited"};
  const std::string found = fmt::format("up to {} KiB", limit.rlim_cur / 1024);
  if (host.for_dpdk) {
    return {"locked memory", Verdict::kWarning, found + ", and VFIO locks all of DPDK's memory",
            "set LimitMEMLOCK=infinity in the unit, or give mxd CAP_IPC_LOCK"};
  }
  if (limit.rlim_cur >= (8 << 20)) return {"locked memory", Verdict::kOk, found};
  return {"locked memory", Verdict::kWarning, found + ", which io_uring's rings count against",
          "set LimitMEMLOCK=8M in the unit, or ulimit -l 8192"};
}

Finding check_backlog(const HostQuestion& host) {
  const std::uint64_t backlog = number_in(host.root / "proc/sys/net/core/somaxconn");
  if (backlog == 0) return {"accept backlog", Verdict::kNote, "net.core.somaxconn cannot be read"};
  const std::string found = fmt::format("net.core.somaxconn is {}", backlog);
  if (backlog >= std::min(host.connections, 4096U)) return {"accept backlog", Verdict::kOk, found};
  return {"accept backlog", Verdict::kWarning, found + ", so peers that reconnect together will wait",
          "sysctl net.core.somaxconn=4096"};
}

// The tightest cgroup v2 quota from this process's group up, in CPUs; 0 without one.
double cpu_quota(const HostQuestion& host) {
  std::ifstream groups(host.root / "proc/self/cgroup");
  std::string line;
  while (std::getline(groups, line) && !line.starts_with("0::/")) continue;
  double tightest = 0;
  for (Path group = line.starts_with("0::/") ? line.substr(4) : "";; group = group.parent_path()) {
    double quota = 0;
    double period = 0;
    if (std::ifstream(host.root / "sys/fs/cgroup" / group / "cpu.max") >> quota >> period && period > 0) {
      tightest = tightest == 0 ? quota / period : std::min(tightest, quota / period);
    }
    if (!group.has_relative_path()) return tightest;
  }
}

Finding check_cpus(const HostQuestion& host) {
  cpu_set_t allowed{};
  const long count =
      ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : ::sysconf(_SC_NPROCESSORS_ONLN);
  if (const double quota = cpu_quota(host); quota > 0 && quota < static_cast<double>(count)) {
    return {"CPUs", Verdict::kWarning,
            fmt::format("{} allowed, but a cgroup quota of {:.3g} pauses them", count, quota),
            "give mxd whole CPUs (AllowedCPUs=, --cpuset-cpus) in place of a quota"};
  }
  if (count < 2) {
    return {"CPUs", Verdict::kWarning, "1 allowed, which the shard shares with the control thread",
            "allow 2 or more, or run mxd with --busy-poll 0"};
  }
  const std::string isolated = first_line_of(host.root / "sys/devices/system/cpu/isolated");
  if (isolated.empty()) return {"CPUs", Verdict::kOk, fmt::format("{} allowed", count)};
  return {"CPUs", Verdict::kOk, fmt::format("{} allowed; {} isolated", count, isolated),
          "pin the shards there: --cpus " + isolated};
}

Finding check_governor(const HostQuestion& host) {
  const std::vector<Path> policies = entries_of(host.root / "sys/devices/system/cpu/cpufreq");
  for (const Path& policy : policies) {
    const std::string governor = first_line_of(policy / "scaling_governor");
    if (governor.empty() || governor == "performance") continue;
    return {"CPU frequency", Verdict::kWarning, "the governor " + governor + " slows the first messages after a pause",
            "cpupower frequency-set -g performance"};
  }
  return {"CPU frequency", Verdict::kOk,
          policies.empty() ? "not scaled by this kernel" : "the governor is performance"};
}

Finding check_clock(const HostQuestion& host) {
  const std::string source =
      first_line_of(host.root / "sys/devices/system/clocksource/clocksource0/current_clocksource");
  if (source.empty()) return {"clock", Verdict::kNote, "the clock source cannot be read"};
  if (source != "hpet" && source != "acpi_pm" && source != "jiffies") return {"clock", Verdict::kOk, source};
  return {"clock", Verdict::kWarning, source + " costs a system call in every turn of a shard",
          "boot with clocksource=tsc, if the CPU's is stable"};
}

Finding check_hugepages(const HostQuestion& host) {
  constexpr std::uint64_t kEnoughMib = 256;
  std::uint64_t free_mib = 0;
  for (const Path& size : entries_of(host.root / "sys/kernel/mm/hugepages")) {
    std::uint64_t page_kib = 0;
    std::istringstream name(size.filename());  // hugepages-2048kB
    name.ignore(10) >> page_kib;
    free_mib += number_in(size / "free_hugepages") * page_kib / 1024;
  }
  const std::string found = fmt::format("{} MiB free", free_mib);
  if (free_mib >= kEnoughMib) return {"hugepages", Verdict::kOk, found};
  return {"hugepages", dpdk_lacks(host), found + "; only DPDK needs them", "for DPDK: sysctl vm.nr_hugepages=512"};
}

Finding check_iommu(const HostQuestion& host) {
  // That mode makes up groups of its own.
  if (first_line_of(host.root / "sys/module/vfio/parameters/enable_unsafe_noiommu_mode") == "Y") {
    return {"IOMMU", Verdict::kNote, "vfio may do without one, and a card can then reach all memory"};
  }
  if (!entries_of(host.root / "sys/kernel/iommu_groups").empty()) return {"IOMMU", Verdict::kOk, "on"};
  return {"IOMMU", host.for_dpdk ? Verdict::kWarning : Verdict::kNote, "off; only DPDK's vfio-pci needs it",
          "for DPDK: turn it on in the firmware, and boot with intel_iommu=on iommu=pt; in a virtual machine that has "
          "none, load vfio with enable_unsafe_noiommu_mode=1"};
}

Finding check_nics(const HostQuestion& host) {
  std::string nics;
  bool usable = false;
  for (const Path& device : entries_of(host.root / "sys/bus/pci/devices")) {
    if (!first_line_of(device / "class").starts_with("0x02")) continue;
    std::error_code unbound;
    const std::string driver = std::filesystem::read_symlink(device / "driver", unbound).filename();
    // DPDK shares a Mellanox card with the kernel's driver.
    usable = usable || driver == "vfio-pci" || driver == "uio_pci_generic" || driver == "igb_uio" ||
             driver == "mlx5_core" || driver == "mlx4_core";
    nics += fmt::format("{}{} ({})", nics.empty() ? "" : ", ", device.filename().string(),
                        driver.empty() ? "no driver" : driver);
  }
  if (usable) return {"NIC binding", Verdict::kOk, nics};
  return {"NIC binding", dpdk_lacks(host), nics.empty() ? "no PCI network card" : "none is bound for DPDK: " + nics,
          "for DPDK: dpdk-devbind.py --bind vfio-pci ADDRESS, on a card that the host itself does not use"};
}

}  // namespace

std::vector<Finding> check_host(const HostQuestion& question) {
  std::vector<Finding> findings;
  for (const auto check : {check_io_uring, check_open_files, check_locked_memory, check_backlog, check_cpus,
                           check_governor, check_clock, check_hugepages, check_iommu, check_nics}) {
    findings.push_back(check(question));
  }
  return findings;
}

}  // namespace mx::cli
