// The values of flags, and the limits that a cgroup sets.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "control/process/host.h"
#include "control/process/values.h"

namespace mx::control {
namespace {

TEST(Values, SizesTakeTheUnitsThatPeopleType) {
  const std::pair<const char*, std::uint64_t> sizes[] = {
      {"1048576", 1 << 20}, {"64M", 64 << 20}, {"64m", 64 << 20},      {"64Mi", 64 << 20}, {"1.5 GiB", 3U << 29},
      {"512B", 512},        {"2kb", 2000},     {"100MB", 100'000'000}, {"1T", 1ULL << 40}, {" 2 K", 2048},
  };
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(parse_size(text, 0, 1ULL << 60), bytes) << text;
  for (const char* const text : {"", "M", "-1", "1X", "1MM", "1iB", "1,5G", "1.2.3", "1e3", "0x10", "nan", "50%"}) {
    EXPECT_THROW(parse_size(text, 0, 1ULL << 60), std::invalid_argument) << text;
  }
}

TEST(Values, SizesAndCountsKeepToTheirRange) {
  EXPECT_EQ(parse_size("1K", 1024, 1024), 1024U);
  EXPECT_EQ(parse_count("7", 7, 7), 7U);
  for (const char* const text : {"1023", "1025", "99999999999999999999999"}) {
    EXPECT_THROW(parse_size(text, 1024, 1024), std::invalid_argument) << text;
    EXPECT_THROW(parse_count(text, 1024, 1024), std::invalid_argument) << text;
  }
  for (const char* const text : {"", "-1", "1.5", "2x"}) {
    EXPECT_THROW(parse_count(text, 0, UINT64_MAX), std::invalid_argument) << text;
  }
}

TEST(Values, SecondsAreFiniteAndNegativeOnesAreZero) {
  EXPECT_EQ(parse_seconds("0.25"), std::chrono::milliseconds(250));
  EXPECT_EQ(parse_seconds("0"), std::chrono::seconds(0));
  EXPECT_EQ(parse_seconds("-1"), std::chrono::seconds(0));
  EXPECT_EQ(parse_seconds("1e9"), std::chrono::seconds(1'000'000'000));
  for (const char* const text : {"", "-inf", "nan", "inf", "1e10", "5s", "0,5"}) {
    EXPECT_THROW(parse_seconds(text), std::invalid_argument) << text;
  }
}

TEST(Values, CpuListsHoldNumbersAndRanges) {
  EXPECT_EQ(parse_cpus("2-4,8, 0"), (std::vector<unsigned>{2, 3, 4, 8, 0}));
  for (const char* const text : {"", "1,", "3-2", "-1", "1-", "1-2-3", "a", "0-4294967295"}) {
    EXPECT_THROW(parse_cpus(text), std::invalid_argument) << text;
  }
}

class Cgroup : public testing::Test {
 protected:
  ~Cgroup() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  }

  const std::filesystem::path root = testing::TempDir() + "mxd-cgroup-" + std::to_string(getpid());
};

TEST_F(Cgroup, Version2TakesTheTightestOnTheWayDown) {
  write("proc/self/cgroup", "0::/system.slice/odd:name/mxd.service");
  write("sys/fs/cgroup/system.slice/cpu.max", "250000 100000");
  write("sys/fs/cgroup/system.slice/memory.max", "8000000000");
  write("sys/fs/cgroup/system.slice/odd:name/cpu.max", "max 100000");
  write("sys/fs/cgroup/system.slice/odd:name/memory.max", "1000000");
  write("sys/fs/cgroup/system.slice/odd:name/mxd.service/cpu.max", "400000 100000");
  write("sys/fs/cgroup/system.slice/odd:name/mxd.service/memory.max", "max");
  write("sys/fs/cgroup/other.slice/memory.max", "1");
  const CgroupLimits limits = read_cgroup_limits(root);
  EXPECT_EQ(limits.cpus, 2.5);
  EXPECT_EQ(limits.memory_bytes, 1'000'000U);
  EXPECT_EQ(default_max_memory_bytes(limits), 500'000U);
}

// A container sees the host's path in /proc, and its own group at the top of the mount.
TEST_F(Cgroup, Version1InAContainer) {
  write("proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "268435456");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  const CgroupLimits limits = read_cgroup_limits(root);
  EXPECT_EQ(limits.cpus, 0.5);
  EXPECT_EQ(limits.memory_bytes, 268'435'456U);
}

TEST_F(Cgroup, WithoutLimitsTheHostCounts) {
  EXPECT_FALSE(read_cgroup_limits(root).cpus || read_cgroup_limits(root).memory_bytes);
  write("proc/self/cgroup", "5:memory:/\n4:cpu:/");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  const CgroupLimits limits = read_cgroup_limits(root);
  EXPECT_FALSE(limits.cpus);
  EXPECT_EQ(default_max_memory_bytes(limits), std::uint64_t(sysconf(_SC_PHYS_PAGES)) * getpagesize() / 2);
}

TEST(DefaultShards, AreTheUsableCpusLessOneAndAtLeastOne) {
  EXPECT_EQ(default_shards(1, {}), 1U);
  EXPECT_EQ(default_shards(8, {}), 7U);
  EXPECT_EQ(default_busy_poll({.cpus = 2}).longest, std::chrono::microseconds(200));
  EXPECT_EQ(default_busy_poll({.cpus = 0.5}).longest, std::chrono::microseconds(50));
  EXPECT_EQ(default_shards(8, {.cpus = 2.5}), 2U);
  EXPECT_EQ(default_shards(8, {.cpus = 0.1}), 1U);
  EXPECT_EQ(default_shards(4, {.cpus = 64}), 3U);
  EXPECT_EQ(default_shards(1024, {}), 255U);
}

TEST(DefaultShards, FitTheCgroupsMemory) {
  EXPECT_EQ(default_shards(64, {.memory_bytes = 1 << 30}), 10U);
  EXPECT_EQ(default_shards(64, {.memory_bytes = 64 << 20}), 1U);
  EXPECT_EQ(default_shards(64, {.memory_bytes = UINT64_MAX}), 63U);
}

}  // namespace
}  // namespace mx::control
