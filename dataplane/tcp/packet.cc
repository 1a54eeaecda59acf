// Reads Ethernet, ARP, IPv4, ICMP and TCP headers, trusting none of their lengths. Any thread.
#include "dataplane/tcp/packet.h"

#include <net/ethernet.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstring>

#include "dataplane/tcp/checksum.h"
#include "dataplane/tcp/fields.h"

namespace mx::tcp {
namespace {

constexpr std::size_t kArpBytes = 28;
constexpr std::uint8_t kMaxWindowShift = 14;  // RFC 7323 2.3

std::size_t ip_header_bytes(std::string_view datagram) { return std::size_t{load8(datagram, 0) & 0x0fU} * 4; }
bool is_group(const MacAddress& mac) { return (mac[0] & 1U) != 0; }

bool sums_to_zero(std::string_view bytes) {
  Checksum checksum;
  checksum.add(bytes);
  return checksum.complement() == 0;
}

// Whether a packet may come from this address (RFC 1122 3.2.1.3).
bool is_valid_source(Ipv4Address source, const Config& config) {
  const Ipv4Address first_byte = source >> 24U;
  const bool subnet_broadcast = config.prefix_length < 31 && source == (config.address | ~config.netmask());
  return first_byte != 0 && first_byte != IN_LOOPBACKNET && !IN_MULTICAST(source) && source != INADDR_BROADCAST &&
         source != config.address && !subnet_broadcast;
}

// An option of a known kind and the wrong length is ignored, like one of an unknown kind.
void read_option(std::uint8_t kind, std::string_view value, Segment& segment) {
  if (kind == TCPOPT_TIMESTAMP && value.size() == 8) {
    segment.timestamps = Timestamps{load32(value, 0), load32(value, 4)};
  } else if (kind == TCPOPT_SACK && value.size() % 8 == 0) {
    for (std::size_t at = 0; at < value.size() && segment.sack_count < kMaxSackBlocks; at += 8) {
      segment.sacks[segment.sack_count++] = {load32(value, at), load32(value, at + 4)};
    }
  } else if (kind == TCPOPT_MAXSEG && value.size() == 2) {
    segment.syn.mss = load16(value, 0);
  } else if (kind == TCPOPT_WINDOW && value.size() == 1) {
    segment.syn.window_shift = std::min(load8(value, 0), kMaxWindowShift);
  } else if (kind == TCPOPT_SACK_PERMITTED && value.empty()) {
    segment.syn.sack_permitted = true;
  }
}

bool read_options(std::string_view options, Segment& segment) {
  while (!options.empty() && load8(options, 0) != TCPOPT_EOL) {
    if (load8(options, 0) == TCPOPT_NOP) {
      options.remove_prefix(1);
      continue;
    }
    const std::size_t length = options.size() < 2 ? 0 : load8(options, 1);
    if (length < 2 || length > options.size()) {
      return false;
    }
    read_option(load8(options, 0), options.substr(2, length - 2), segment);
    options.remove_prefix(length);
  }
  return true;
}

Packet parse_tcp(std::string_view bytes, const MacAddress& mac, Ipv4Address source) {
  // One result object, filled in place: copying a Segment out would cost as much as reading it.
  Packet packet{std::in_place_type<Segment>};
  auto& segment = std::get<Segment>(packet);
  const std::size_t header_bytes = bytes.size() < kTcpHeaderBytes ? 0 : (load8(bytes, 12) >> 4U) * std::size_t{4};
  if (header_bytes < kTcpHeaderBytes || header_bytes > bytes.size() ||
      !read_options(bytes.substr(kTcpHeaderBytes, header_bytes - kTcpHeaderBytes), segment)) {
    packet = Dropped{Counter::kDroppedMalformed};
    return packet;
  }
  segment.flow = {{source, load16(bytes, 0)}, load16(bytes, 2)};
  segment.remote_mac = mac;
  segment.sequence = load32(bytes, 4);
  segment.acknowledgment = load32(bytes, 8);
  segment.flags = load8(bytes, 13);
  segment.window = load16(bytes, 14);
  segment.payload = bytes.substr(header_bytes);
  return packet;
}

Packet parse_icmp(std::string_view bytes, const MacAddress& mac, Ipv4Address source, const Config& config) {
  if (bytes.size() < kIcmpHeaderBytes) {
    return Dropped{Counter::kDroppedMalformed};
  }
  if (!sums_to_zero(bytes)) {
    return Dropped{Counter::kDroppedBadChecksum};
  }
  if (load8(bytes, 0) == ICMP_ECHO) {
    return EchoRequest{mac, source, bytes.substr(4)};
  }
  if (load8(bytes, 0) != ICMP_DEST_UNREACH) {
    return Dropped{Counter::kDroppedNotForUs};
  }
  // RFC 792 promises the IP header and 8 bytes behind it: the ports and the sequence number.
  const std::string_view quoted = bytes.substr(kIcmpHeaderBytes);
  const std::size_t tcp_at = quoted.empty() ? 0 : ip_header_bytes(quoted);
  if (tcp_at < kIpHeaderBytes || quoted.size() < tcp_at + 8) {
    return Dropped{Counter::kDroppedMalformed};
  }
  if (load8(quoted, 9) != IPPROTO_TCP || load32(quoted, 12) != config.address) {
    return Dropped{Counter::kDroppedNotForUs};
  }
  Unreachable report;
  report.flow = {{load32(quoted, 16), load16(quoted, tcp_at + 2)}, load16(quoted, tcp_at)};
  report.sequence = load32(quoted, tcp_at + 4);
  if (load8(bytes, 1) == ICMP_FRAG_NEEDED) {
    report.next_hop_mtu = load16(bytes, 6);
  }
  return report;
}

Packet parse_ipv4(std::string_view datagram, const MacAddress& mac, const Config& config, bool tcp_checksum_verified) {
  if (datagram.size() < kIpHeaderBytes || load8(datagram, 0) >> 4U != IPVERSION) {
    return Dropped{Counter::kDroppedMalformed};
  }
  const std::size_t header_bytes = ip_header_bytes(datagram);
  const std::size_t total_bytes = load16(datagram, 2);
  if (header_bytes < kIpHeaderBytes || total_bytes < header_bytes || total_bytes > datagram.size()) {
    return Dropped{Counter::kDroppedMalformed};
  }
  if (!sums_to_zero(datagram.substr(0, header_bytes))) {
    return Dropped{Counter::kDroppedBadChecksum};
  }
  const Ipv4Address source = load32(datagram, 12);
  if (load32(datagram, 16) != config.address || !is_valid_source(source, config)) {
    return Dropped{Counter::kDroppedNotForUs};
  }
  if ((load16(datagram, 6) & (IP_MF | IP_OFFMASK)) != 0) {
    return Dropped{Counter::kDroppedFragment};
  }
  // Ethernet pads short frames, so the length comes from the IP header.
  const std::string_view body = datagram.substr(header_bytes, total_bytes - header_bytes);
  if (load8(datagram, 9) == IPPROTO_ICMP) {
    return parse_icmp(body, mac, source, config);
  }
  if (load8(datagram, 9) != IPPROTO_TCP) {
    return Dropped{Counter::kDroppedNotForUs};
  }
  if (!tcp_checksum_verified) {
    Checksum checksum;
    checksum.add_pseudo_header(source, config.address, body.size());
    checksum.add(body);
    if (checksum.complement() != 0) {
      return Dropped{Counter::kDroppedBadChecksum};
    }
  }
  return parse_tcp(body, mac, source);
}

// RFC 826, for Ethernet and IPv4.
Packet parse_arp(std::string_view bytes) {
  if (bytes.size() < kArpBytes || load16(bytes, 0) != ARPHRD_ETHER || load16(bytes, 2) != ETHERTYPE_IP ||
      load8(bytes, 4) != sizeof(MacAddress) || load8(bytes, 5) != sizeof(Ipv4Address)) {
    return Dropped{Counter::kDroppedMalformed};
  }
  const std::uint16_t operation = load16(bytes, 6);
  const auto sender_mac = load<MacAddress>(bytes, 8);
  if ((operation != ARPOP_REQUEST && operation != ARPOP_REPLY) || is_group(sender_mac)) {
    return Dropped{Counter::kDroppedMalformed};
  }
  return Arp{operation == ARPOP_REQUEST, sender_mac, load32(bytes, 14), load32(bytes, 24)};
}

}  // namespace

Packet parse_packet(std::string_view frame, const Config& config, bool tcp_checksum_verified) {
  if (frame.size() < kEthernetHeaderBytes || is_group(load<MacAddress>(frame, 6))) {
    return Dropped{Counter::kDroppedMalformed};
  }
  const bool to_us = std::memcmp(frame.data(), config.mac.data(), sizeof(MacAddress)) == 0;
  const std::string_view body = frame.substr(kEthernetHeaderBytes);
  if (load16(frame, 12) == ETHERTYPE_IP && to_us) {
    return parse_ipv4(body, load<MacAddress>(frame, 6), config, tcp_checksum_verified);
  }
  if (load16(frame, 12) == ETHERTYPE_ARP && (to_us || load<MacAddress>(frame, 0) == kBroadcastMac)) {
    return parse_arp(body);
  }
  return Dropped{Counter::kDroppedNotForUs};
}

FlowOwner owner_of(std::string_view frame) {
  if (frame.size() < kEthernetHeaderBytes + kIpHeaderBytes) {
    return {};
  }
  const std::string_view datagram = frame.substr(kEthernetHeaderBytes);
  if (load16(frame, 12) != ETHERTYPE_IP) {
    return {load16(frame, 12) == ETHERTYPE_ARP, std::nullopt};
  }
  const std::size_t tcp_at = ip_header_bytes(datagram);
  if (load8(datagram, 9) != IPPROTO_TCP || datagram.size() < tcp_at + 4) {
    return {load8(datagram, 9) == IPPROTO_ICMP, std::nullopt};
  }
  return {false, Flow{{load32(datagram, 12), load16(datagram, tcp_at)}, load16(datagram, tcp_at + 2)}};
}

}  // namespace mx::tcp
