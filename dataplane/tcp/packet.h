// The packets that the stack understands, and reading them from an Ethernet frame. Any thread.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "dataplane/tcp/counters.h"
#include "dataplane/tcp/types.h"

namespace mx::tcp {

inline constexpr std::size_t kEthernetHeaderBytes = 14;
inline constexpr std::size_t kIpHeaderBytes = 20;
inline constexpr std::size_t kTcpHeaderBytes = 20;
inline constexpr std::size_t kIcmpHeaderBytes = 8;
// The timestamps option with its padding.
inline constexpr int kTimestampsBytes = 12;
inline constexpr int kIpAndTcpHeaderBytes = kIpHeaderBytes + kTcpHeaderBytes;

inline constexpr std::uint8_t kFin = 0x01;
inline constexpr std::uint8_t kSyn = 0x02;
inline constexpr std::uint8_t kRst = 0x04;
inline constexpr std::uint8_t kPsh = 0x08;
inline constexpr std::uint8_t kAck = 0x10;

// Three fit beside timestamps, four without (RFC 2018 3).
inline constexpr std::size_t kMaxSackBlocks = 4;

struct SackBlock {
  std::uint32_t start = 0;
  std::uint32_t end = 0;
};

struct Timestamps {
  std::uint32_t value = 0;
  std::uint32_t echo = 0;
};

// The options that count only on a SYN.
struct SynOptions {
  std::optional<std::uint16_t> mss;
  std::optional<std::uint8_t> window_shift;
  bool sack_permitted = false;
};

// A TCP segment. `flow` is as this stack sees it, whichever way the segment travels.
struct Segment {
  Flow flow;
  MacAddress remote_mac{};
  std::uint8_t flags = 0;
  std::uint8_t sack_count = 0;
  std::uint32_t sequence = 0;
  std::uint32_t acknowledgment = 0;
  std::uint16_t window = 0;
  SynOptions syn;
  std::optional<Timestamps> timestamps;
  std::array<SackBlock, kMaxSackBlocks> sacks{};
  // Of a received segment, which may be a train of several packets.
  std::string_view payload;
  std::uint16_t packets = 1;

  bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
  // SEG.LEN: the sequence numbers that it takes up.
  std::uint32_t length() const {
    return static_cast<std::uint32_t>(payload.size()) + (has(kSyn) ? 1 : 0) + (has(kFin) ? 1 : 0);
  }
};

struct Arp {
  bool is_request = false;
  MacAddress sender_mac{};
  Ipv4Address sender = 0;
  Ipv4Address target = 0;
};

struct EchoRequest {
  MacAddress remote_mac{};
  Ipv4Address remote = 0;
  // The identifier, the sequence number and the data, all of which go back unchanged.
  std::string_view body;
};

// An ICMP "destination unreachable" that quotes a segment of ours.
struct Unreachable {
  Flow flow;
  std::uint32_t sequence = 0;
  // Set for "fragmentation needed" (RFC 1191 4). An old router leaves it 0.
  std::optional<std::uint16_t> next_hop_mtu;
};

struct Dropped {
  Counter reason = Counter::kDroppedMalformed;
};

using Packet = std::variant<Dropped, Segment, Arp, EchoRequest, Unreachable>;

// Takes any bytes. The result points into `frame`. `tcp_checksum_verified` says that the device checked it.
Packet parse_packet(std::string_view frame, const Config& config, bool tcp_checksum_verified);

// Which of several stacks that share an address must see a frame. Reads only a few header fields.
struct FlowOwner {
  // ARP and ICMP, which may teach something to each.
  bool everyone = false;
  // For TCP.
  std::optional<Flow> flow;
};

FlowOwner owner_of(std::string_view frame);

}  // namespace mx::tcp
