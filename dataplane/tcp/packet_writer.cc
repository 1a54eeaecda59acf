// Lays out the headers of outgoing packets. The stack's thread.
#include "dataplane/tcp/packet_writer.h"

#include <endian.h>
#include <net/ethernet.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#include <cstring>

#include "dataplane/tcp/checksum.h"

namespace mx::tcp {
namespace {

// Headers, written front to back in network byte order.
class Headers {
 public:
  Headers(const MacAddress& destination, const MacAddress& source, std::uint16_t ether_type) {
    put(destination);
    put(source);
    put16(ether_type);
  }

  template <typename Value>
  void put(const Value& value) {
    std::memcpy(bytes_.data() + size_, &value, sizeof value);
    size_ += sizeof value;
  }
  void put16(std::size_t value) { put<std::uint16_t>(htobe16(static_cast<std::uint16_t>(value))); }
  void put32(std::uint32_t value) { put<std::uint32_t>(htobe32(value)); }
  void put_pair(std::size_t first, std::size_t second) { put16(first << 8U | second); }

  // Every datagram has "don't fragment" set, for path MTU discovery, and so needs no identification (RFC 6864 4.1).
  void put_ipv4(Ipv4Address source, Ipv4Address destination, std::uint8_t protocol, std::size_t body_bytes) {
    constexpr std::size_t kVersionAndLength = 0x4500;
    const std::size_t ttl_and_protocol = std::size_t{IPDEFTTL} << 8U | protocol;
    // Summed from the values: reading the bytes back so soon after these narrow stores would stall.
    std::uint64_t sum = kVersionAndLength + kIpHeaderBytes + body_bytes + IP_DF + ttl_and_protocol;
    sum = (sum + source + destination - 1) % 0xffffU + 1;
    put16(kVersionAndLength);
    put16(kIpHeaderBytes + body_bytes);
    put32(IP_DF);
    put16(ttl_and_protocol);
    put16(~sum);
    put32(source);
    put32(destination);
  }

  std::string_view bytes() const { return {bytes_.data(), size_}; }

 private:
  // Room for every option at once, which is more than a legal header holds.
  std::array<char, 128> bytes_;
  std::size_t size_ = 0;
};

std::size_t option_bytes(const Segment& segment) {
  return (segment.syn.mss ? 4 : 0) + (segment.syn.window_shift ? 4 : 0) + (segment.syn.sack_permitted ? 4 : 0) +
         (segment.timestamps ? kTimestampsBytes : 0) + (segment.sack_count > 0 ? 4 + 8 * segment.sack_count : 0);
}

void put_options(const Segment& segment, Headers& headers) {
  if (segment.syn.mss) {
    headers.put_pair(TCPOPT_MAXSEG, TCPOLEN_MAXSEG);
    headers.put16(*segment.syn.mss);
  }
  if (segment.syn.window_shift) {
    headers.put_pair(TCPOPT_NOP, TCPOPT_WINDOW);
    headers.put_pair(TCPOLEN_WINDOW, *segment.syn.window_shift);
  }
  if (segment.syn.sack_permitted) {
    headers.put_pair(TCPOPT_NOP, TCPOPT_NOP);
    headers.put_pair(TCPOPT_SACK_PERMITTED, TCPOLEN_SACK_PERMITTED);
  }
  if (segment.timestamps) {
    headers.put32(TCPOPT_TSTAMP_HDR);
    headers.put32(segment.timestamps->value);
    headers.put32(segment.timestamps->echo);
  }
  if (segment.sack_count > 0) {
    headers.put_pair(TCPOPT_NOP, TCPOPT_NOP);
    headers.put_pair(TCPOPT_SACK, 2 + std::size_t{8} * segment.sack_count);
    for (const SackBlock& block : std::span(segment.sacks).first(segment.sack_count)) {
      headers.put32(block.start);
      headers.put32(block.end);
    }
  }
}

Headers arp_packet(const Config& config, std::uint16_t operation, const MacAddress& target_mac, Ipv4Address target) {
  Headers headers(operation == ARPOP_REQUEST ? kBroadcastMac : target_mac, config.mac, ETHERTYPE_ARP);
  headers.put16(ARPHRD_ETHER);
  headers.put16(ETHERTYPE_IP);
  headers.put_pair(sizeof(MacAddress), sizeof(Ipv4Address));
  headers.put16(operation);
  headers.put(config.mac);
  headers.put32(config.address);
  headers.put(target_mac);
  headers.put32(target);
  return headers;
}

}  // namespace

bool PacketWriter::send_segment(const Segment& segment, const Payload& payload, std::size_t segment_bytes) {
  OutgoingFrame frame;
  frame.payload = payload.pieces;
  frame.is_shared = payload.is_shared;
  for (const std::string_view piece : payload.pieces) {
    frame.payload_bytes += piece.size();
  }
  frame.needs_checksum = true;
  frame.segment_bytes = static_cast<std::uint16_t>(frame.payload_bytes > segment_bytes ? segment_bytes : 0);

  const std::size_t header_bytes = kTcpHeaderBytes + option_bytes(segment);
  const std::size_t tcp_bytes = header_bytes + frame.payload_bytes;
  Headers headers(segment.remote_mac, config_.mac, ETHERTYPE_IP);
  headers.put_ipv4(config_.address, segment.flow.remote.address, IPPROTO_TCP, tcp_bytes);
  headers.put16(segment.flow.local_port);
  headers.put16(segment.flow.remote.port);
  headers.put32(segment.sequence);
  headers.put32(segment.acknowledgment);
  headers.put_pair(header_bytes / 4 << 4U, segment.flags);
  headers.put16(segment.window);
  Checksum checksum;
  checksum.add_pseudo_header(config_.address, segment.flow.remote.address, frame.segment_bytes == 0 ? tcp_bytes : 0);
  headers.put16(checksum.sum());
  headers.put16(0);
  put_options(segment, headers);
  frame.headers = headers.bytes();
  return link_.send(frame);
}

bool PacketWriter::send_arp_request(Ipv4Address target) {
  const Headers headers = arp_packet(config_, ARPOP_REQUEST, {}, target);
  return link_.send({headers.bytes(), {}});
}

bool PacketWriter::send_arp_reply(const Arp& request) {
  const Headers headers = arp_packet(config_, ARPOP_REPLY, request.sender_mac, request.sender);
  return link_.send({headers.bytes(), {}});
}

bool PacketWriter::send_echo_reply(const EchoRequest& request) {
  // What does not fit is cut off, as RFC 1122 3.2.2.6 asks of a host that does not fragment.
  const std::string_view body = request.body.substr(0, config_.mtu - kIpHeaderBytes - 4);
  Headers headers(request.remote_mac, config_.mac, ETHERTYPE_IP);
  headers.put_ipv4(config_.address, request.remote, IPPROTO_ICMP, 4 + body.size());
  Checksum checksum;
  checksum.add(body);
  headers.put_pair(ICMP_ECHOREPLY, 0);
  headers.put16(checksum.complement());
  return link_.send({headers.bytes(), {&body, 1}, body.size()});
}

}  // namespace mx::tcp
