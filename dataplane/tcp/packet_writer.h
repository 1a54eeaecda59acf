// Builds ARP, ICMP and TCP packets and hands them to the link. The stack's thread.
#pragma once

#include <span>
#include <string_view>

#include "dataplane/tcp/link.h"
#include "dataplane/tcp/packet.h"

namespace mx::tcp {

// Each call returns whether the link took the packet.
class PacketWriter {
 public:
  PacketWriter(const Config& config, Link& link) : config_(config), link_(link) {}

  // A payload longer than a nonzero `segment_bytes` is left to the link to cut.
  bool send_segment(const Segment& segment, const Payload& payload = {}, std::size_t segment_bytes = 0);
  bool send_arp_request(Ipv4Address target);
  bool send_arp_reply(const Arp& request);
  bool send_echo_reply(const EchoRequest& request);

 private:
  const Config& config_;
  Link& link_;
};

}  // namespace mx::tcp
