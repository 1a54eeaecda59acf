// Chooses how to run a port from what its device can do. A pure function, so that it is tested without a NIC.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mx::dataplane::dpdk {

struct Capabilities {
  // DPDK's name for it, such as "net_ice". For a bond, that of its first member.
  std::string driver;
  unsigned queue_pairs = 1;
  unsigned max_mtu = 1500;
  bool hashes_tcp_flows = false;
  unsigned redirection_table_size = 0;
  bool filters_vlans = false;
  bool verifies_tcp_checksums = false;
  bool computes_ip_checksums = false;
  bool computes_tcp_checksums = false;
  bool segments_tcp = false;
  // The most buffers that one packet may be sent from; 1 when it takes no chains.
  unsigned max_chain = 1;
  // Of a bond.
  std::vector<std::uint16_t> members;
};

struct PortPlan {
  unsigned queue_pairs = 1;
  std::uint16_t mtu = 1500;
  // 0 for untagged frames. Tags are added and taken off in software.
  std::uint16_t vlan = 0;
  // The device is told of it, without which a virtual function gets no tagged frame.
  bool vlan_filter = false;
  // What one packet buffer holds, which is at least a whole frame.
  std::uint16_t buffer_bytes = 0;
  // The device keeps each flow on one queue. Otherwise the shards pass packets on to their owners.
  bool rss = false;
  bool receive_checksums = false;
  bool transmit_checksums = false;
  // The device fills in the IP checksum of each segment that it cuts.
  bool transmit_ip_checksums = false;
  // The most payload to hand over uncut; 0 for no TSO.
  std::uint32_t segmentation_bytes = 0;
  // The most buffers to send one packet from.
  unsigned max_chain = 1;
  std::uint16_t send_descriptors = 1024;
  // The most that one of them can keep from the pool.
  unsigned buffers_per_descriptor = 1;
  // The buffers lie end to end, across the bounds of pages.
  bool dense_pool = false;
  // Whether to ask for receive interrupts.
  bool interrupts = true;
  // False where the link is down until a peer attaches, which needs us to be running.
  bool waits_for_link = true;
  std::vector<std::uint16_t> members;

  // For the log.
  std::string describe() const;
};

// Throws std::runtime_error when the device cannot serve this many shards or this MTU.
PortPlan plan_port(const Capabilities& device, unsigned shards, unsigned mtu, std::uint16_t vlan = 0);

}  // namespace mx::dataplane::dpdk
