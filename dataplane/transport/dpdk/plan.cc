// The choice of queues and offloads, and all that is known here about particular drivers. Main thread.
#include "dataplane/transport/dpdk/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

namespace mx::dataplane::dpdk {
namespace {

// RFC 791: every host takes datagrams of this size.
constexpr unsigned kMinMtu = 576;
constexpr unsigned kMaxMtu = 9216;
// An Ethernet header, two VLAN tags and the CRC.
constexpr unsigned kFrameOverheadBytes = 26;
// Devices take their receive buffers' size in whole KiB.
constexpr unsigned kBufferUnitBytes = 1024;
// Within every device's limit of 64 KiB for a whole packet.
constexpr unsigned kMaxSegmentationBytes = 60 * 1024;

void check_queues(const Capabilities& device, unsigned shards) {
  // This driver spreads packets over all its sockets, whether or not anyone reads them.
  if (device.driver == "net_af_packet" && device.queue_pairs != shards) {
    throw std::runtime_error(fmt::format(
        "net_af_packet has qpairs={0} and needs one for each shard: add qpairs={1} to its --vdev, or use --threads {0}",
        device.queue_pairs, shards));
  }
  if (device.queue_pairs < shards) {
    throw std::runtime_error(fmt::format("{0} has too few queues for {1} shards: use --threads {2} or fewer",
                                         device.driver, shards, device.queue_pairs));
  }
}

}  // namespace

PortPlan plan_port(const Capabilities& device, unsigned shards, unsigned mtu, std::uint16_t vlan) {
  check_queues(device, shards);
  if (const unsigned most = std::min(device.max_mtu, kMaxMtu); mtu < kMinMtu || mtu > most) {
    throw std::runtime_error(
        fmt::format("{} cannot have an MTU of {}: give a --dpdk-mtu from {} to {}", device.driver, mtu, kMinMtu, most));
  }
  PortPlan plan;
  plan.queue_pairs = shards;
  plan.mtu = static_cast<std::uint16_t>(mtu);
  plan.vlan = vlan;
  plan.vlan_filter = vlan != 0 && device.filters_vlans;
  plan.buffer_bytes = static_cast<std::uint16_t>(
      std::max(2U, (mtu + kFrameOverheadBytes + kBufferUnitBytes - 1) / kBufferUnitBytes) * kBufferUnitBytes);
  // net_tap lists hash types, but has no table that would apply them.
  plan.rss = shards > 1 && device.hashes_tcp_flows && device.redirection_table_size > 0;
  plan.receive_checksums = device.verifies_tcp_checksums;
  plan.transmit_checksums = device.computes_tcp_checksums;
  plan.max_chain = std::clamp(device.max_chain, 1U, 64U);
  // One buffer of the chain is set aside for the headers.
  const unsigned chain_bytes = (plan.max_chain - 1) * plan.buffer_bytes;
  // net_tap counts the Ethernet header against the MTU when it segments, and so refuses full-sized segments.
  if (device.segments_tcp && device.computes_tcp_checksums && chain_bytes >= 2 * mtu && device.driver != "net_tap") {
    plan.segmentation_bytes = std::min(chain_bytes, kMaxSegmentationBytes);
    plan.transmit_ip_checksums = device.computes_ip_checksums;
  }
  // virtio hangs chains of up to 7 buffers on one descriptor, and frees none until it runs out of descriptors.
  if (device.driver.starts_with("net_virtio")) {
    plan.send_descriptors = 256;
    plan.buffers_per_descriptor = 7;
  }
  // With its interrupt disabled, as it is while a shard polls, a queue of these may keep a lone packet back until more
  // come: i40e does not ask for write-back on a timer, and iavf has it only from some physical functions.
  plan.interrupts = device.driver != "net_i40e" && device.driver != "net_iavf";
  plan.interrupts = plan.interrupts && device.members.empty();  // a bond has none
  // It takes the pool for one stretch of memory. Its fill and completion rings have 2,048 entries each.
  if (device.driver == "net_af_xdp") {
    plan.dense_pool = true;
    plan.buffers_per_descriptor = 4;
    plan.interrupts = false;
  }
  plan.members = device.members;
  plan.waits_for_link = device.driver != "net_memif";
  return plan;
}

std::string PortPlan::describe() const {
  const auto by = [](bool device) { return device ? "device" : "software"; };
  const std::string steering =
      queue_pairs == 1 ? "1 queue" : fmt::format("{} queues steered by {}", queue_pairs, rss ? "RSS" : "software");
  return fmt::format("{}, {}MTU {}, checksums in by {} and out by {}, segmentation by {}", steering,
                     vlan == 0 ? "" : fmt::format("VLAN {}, ", vlan), mtu, by(receive_checksums),
                     by(transmit_checksums), by(segmentation_bytes > 0));
}

}  // namespace mx::dataplane::dpdk
