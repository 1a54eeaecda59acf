// What is decided before a packet moves: offloads, addresses, arguments, and the messages for a failed start.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "dataplane/transport/dpdk/addressing.h"
#include "dataplane/transport/dpdk/diagnosis.h"
#include "dataplane/transport/dpdk/eal.h"
#include "dataplane/transport/dpdk/plan.h"

namespace mx::dataplane::dpdk {
namespace {

template <typename Call>
std::string refusal(Call call) {
  try {
    call();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "accepted";
}

#define EXPECT_SAYS(text, words) EXPECT_PRED_FORMAT2(::testing::IsSubstring, words, text)

Capabilities full_nic() {
  return {.driver = "net_ice",
          .queue_pairs = 64,
          .max_mtu = 9702,
          .hashes_tcp_flows = true,
          .redirection_table_size = 512,
          .verifies_tcp_checksums = true,
          .computes_ip_checksums = true,
          .computes_tcp_checksums = true,
          .segments_tcp = true,
          .max_chain = 255};
}

TEST(Plan, ANicDoesAllThatItCan) {
  const PortPlan plan = plan_port(full_nic(), 4, 1500);
  EXPECT_EQ(plan.describe(),
            "4 queues steered by RSS, MTU 1500, checksums in by device and out by device, segmentation by device");
  EXPECT_EQ(plan.segmentation_bytes, 60U * 1024);
  EXPECT_TRUE(plan.transmit_ip_checksums && plan.waits_for_link);
  EXPECT_FALSE(plan_port(full_nic(), 1, 1500).rss);
}

TEST(Plan, SoftwareDoesTheRest) {
  EXPECT_EQ(plan_port({.queue_pairs = 2}, 2, 1500).describe(),
            "2 queues steered by software, MTU 1500, checksums in by software and out by software, segmentation by "
            "software");
}

TEST(Plan, AnOffloadNeedsAllItsParts) {
  Capabilities device = full_nic();
  device.redirection_table_size = 0;
  EXPECT_FALSE(plan_port(device, 2, 1500).rss);
  device.max_chain = 8;
  EXPECT_EQ(plan_port(device, 2, 1500).segmentation_bytes, 7U * 2048);
  device.max_chain = 1;
  EXPECT_EQ(plan_port(device, 2, 1500).segmentation_bytes, 0U);
  device = full_nic();
  device.computes_tcp_checksums = false;
  EXPECT_EQ(plan_port(device, 2, 1500).segmentation_bytes, 0U);
  device = full_nic();
  device.computes_ip_checksums = false;
  EXPECT_GT(plan_port(device, 2, 1500).segmentation_bytes, 0U);
  EXPECT_FALSE(plan_port(device, 2, 1500).transmit_ip_checksums);
}

TEST(Plan, ABufferHoldsAWholeFrame) {
  EXPECT_EQ(plan_port(full_nic(), 1, 576).buffer_bytes, 2048);
  EXPECT_EQ(plan_port(full_nic(), 1, 2040).buffer_bytes, 3072);
  EXPECT_EQ(plan_port(full_nic(), 1, 9000).buffer_bytes, 9216);
}

TEST(Plan, KnownDriversGetTheirExceptions) {
  Capabilities device = full_nic();
  device.driver = "net_tap";
  EXPECT_EQ(plan_port(device, 1, 1500).segmentation_bytes, 0U);
  EXPECT_TRUE(plan_port(full_nic(), 1, 1500).interrupts);
  for (const char* driver : {"net_i40e", "net_iavf"}) EXPECT_FALSE(plan_port({.driver = driver}, 1, 1500).interrupts);
  EXPECT_EQ(plan_port({.driver = "net_virtio"}, 1, 1500).buffers_per_descriptor, 7U);
  EXPECT_FALSE(plan_port({.driver = "net_memif"}, 1, 1500).waits_for_link);
  EXPECT_SAYS(refusal([] { plan_port({.driver = "net_af_packet", .queue_pairs = 4}, 2, 1500); }), "add qpairs=2");
}

TEST(Plan, WhatTheDeviceCannotDoIsRefused) {
  EXPECT_SAYS(refusal([] { plan_port(full_nic(), 65, 1500); }), "--threads 64 or fewer");
  EXPECT_SAYS(refusal([] { plan_port({}, 1, 9000); }), "--dpdk-mtu from 576 to 1500");
  EXPECT_SAYS(refusal([] { plan_port({}, 1, 0); }), "--dpdk-mtu from 576 to 1500");
}

TEST(Addressing, GoodAddressesAreTakenWithAFreshSecret) {
  const tcp::Config config = make_stack_config("192.0.2.10", "--address", 25, "192.0.2.1");
  EXPECT_EQ(config.address, 0xc000020aU);
  EXPECT_EQ(config.gateway, 0xc0000201U);
  EXPECT_EQ(config.netmask(), 0xffffff80U);
  EXPECT_NE(config.secret, make_stack_config("192.0.2.0", "--address", 31, "192.0.2.1").secret);
  EXPECT_EQ(make_stack_config("192.0.2.10", "--address", 32, "198.51.100.1").gateway, 0xc6336401U);
}

TEST(Addressing, BadAddressesNameTheirCause) {
  const auto of = [](const std::string& address, unsigned prefix_length = 24, const std::string& gateway = "") {
    return refusal([&] { make_stack_config(address, "--address", prefix_length, gateway); });
  };
  EXPECT_SAYS(of("2001:db8::1"), "is IPv6");
  EXPECT_SAYS(of("broker\n"), "--address \"broker\\n\" is not an IPv4 address");
  for (const char* address : {"0.0.0.0", "127.0.0.1", "224.0.0.1", "255.255.255.255"}) {
    EXPECT_SAYS(of(address), "cannot belong to a host");
  }
  EXPECT_SAYS(of("192.0.2.255"), "broadcast address of a /24");
  EXPECT_SAYS(of("192.0.2.10", 33), "from 0 to 32");
  EXPECT_SAYS(of("192.0.2.10", 24, "192.0.3.1"), "not another host of 192.0.2.10/24");
  EXPECT_SAYS(of("192.0.2.10", 24, "192.0.2.10"), "not another host");
}

TEST(Arguments, AreSplitAsByAShellThatRunsNothing) {
  using Words = std::vector<std::string>;
  EXPECT_EQ(split_arguments(" -m 64\r\n\t--vdev='a,b=c d'"), (Words{"-m", "64", "--vdev=a,b=c d"}));
  EXPECT_EQ(split_arguments(""), Words{});
  EXPECT_SAYS(refusal([] { split_arguments("--vdev 'open"); }), "cannot be split");
  EXPECT_SAYS(refusal([] { split_arguments("$(true)"); }), "cannot be split");
}

// Each test gets a /sys and a /dev of its own.
class Diagnosis : public ::testing::Test {
 protected:
  Diagnosis() { symptoms.root = std::filesystem::temp_directory_path() / ("mx-diagnosis-" + std::to_string(getpid())); }
  ~Diagnosis() override { std::filesystem::remove_all(symptoms.root); }

  std::filesystem::path place(const std::string& path) const {
    std::filesystem::create_directories((symptoms.root / path).parent_path());
    std::filesystem::remove(symptoms.root / path);
    return symptoms.root / path;
  }

  Symptoms symptoms;
};

TEST_F(Diagnosis, TellsMissingHugepagesFromUnusableOnes) {
  symptoms.error = EACCES;
  std::ofstream(place("sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")) << "0\n";
  EXPECT_SAYS(diagnose(symptoms), "no free hugepages");
  std::ofstream(place("sys/kernel/mm/hugepages/hugepages-1048576kB/free_hugepages")) << "2\n";
  EXPECT_SAYS(diagnose(symptoms), "mount hugetlbfs");
}

TEST_F(Diagnosis, FollowsANicFromAbsentToBound) {
  EXPECT_SAYS(diagnose(symptoms), "no DPDK port: bind a NIC");
  symptoms.pci_devices = {"0000:3b:00.0"};
  EXPECT_SAYS(diagnose(symptoms), "there is no PCI device 0000:3b:00.0");
  const std::string device = "sys/bus/pci/devices/0000:3b:00.0/";
  std::filesystem::create_symlink("../drivers/ice", place(device + "driver"));
  EXPECT_SAYS(diagnose(symptoms), "bound to ice: run `modprobe vfio-pci`");
  std::filesystem::create_symlink("../drivers/vfio-pci", place(device + "driver"));
  std::filesystem::create_symlink("../iommu_groups/17", place(device + "iommu_group"));
  EXPECT_SAYS(diagnose(symptoms), "no permission to open /dev/vfio/17");
  for (const char* file : {"dev/vfio/17", "dev/vfio/noiommu-17"}) {
    std::ofstream(place(file)) << "";
    EXPECT_SAYS(diagnose(symptoms), "install the librte-net package");
    place(file);
  }
  std::ofstream(place("dev/vfio/17")) << "";
  symptoms.log = "EAL: No DPDK runtime directory created\n";
  EXPECT_SAYS(diagnose(symptoms), "set RUNTIME_DIRECTORY");
  symptoms.log += "ice_dev_init(): Failed to load the DDP package,Use safe-mode-support=1 to enter Safe Mode\n";
  EXPECT_SAYS(diagnose(symptoms), "no DDP package for 0000:3b:00.0");
}

TEST_F(Diagnosis, QuotesTheLogOnOneLine) {
  symptoms.error = EINVAL;
  symptoms.log = "EAL: one\n\nEAL: \x1b[31mtwo\n";
  EXPECT_EQ(diagnose(symptoms), "DPDK did not start: check --dpdk-args (DPDK said: EAL: one; EAL: \\x1b[31mtwo)");
}

}  // namespace
}  // namespace mx::dataplane::dpdk
