// The vocabulary of the user-space TCP: time, addresses, stream positions and settings. Any thread.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

namespace mx::tcp {

using Duration = std::chrono::nanoseconds;
// Monotonic time, counted from any origin that the caller likes.
using Time = std::chrono::nanoseconds;
inline constexpr Time kNever = Time::max();
inline constexpr Time kLongAgo = Time::min() / 2;

using MacAddress = std::array<std::uint8_t, 6>;
inline constexpr MacAddress kBroadcastMac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

// In host byte order.
using Ipv4Address = std::uint32_t;

struct Endpoint {
  Ipv4Address address = 0;
  std::uint16_t port = 0;
};

// Names a connection within one stack, which has one address.
struct Flow {
  Endpoint remote;
  std::uint16_t local_port = 0;

  std::uint64_t key() const {
    return (std::uint64_t{remote.address} << 32U) | (std::uint64_t{remote.port} << 16U) | local_port;
  }
  // Fibonacci hashing: the top bits of the product depend on all bits of the key.
  std::uint32_t hash() const { return static_cast<std::uint32_t>((key() * 0x9e3779b97f4a7c15U) >> 32U); }
};

// A place in one direction of a connection: the SYN is at 0 and the first byte at 1. Sequence numbers wrap and
// positions do not, so numbers are converted at the wire and all other code compares plain integers.
using Position = std::int64_t;

// The position nearest to `near` that has this sequence number.
inline Position to_position(std::uint32_t sequence, std::uint32_t initial_sequence, Position near) {
  return near + static_cast<std::int32_t>(sequence - initial_sequence - static_cast<std::uint32_t>(near));
}

inline std::uint32_t to_sequence(Position position, std::uint32_t initial_sequence) {
  return initial_sequence + static_cast<std::uint32_t>(position);
}

// The positions from `start` up to, but without, `end`.
struct Range {
  Position start = 0;
  Position end = 0;

  std::int64_t size() const { return end - start; }
};

using SecretKey = std::array<std::uint8_t, 16>;

struct Config {
  MacAddress mac{};
  Ipv4Address address = 0;
  unsigned prefix_length = 24;
  // 0 for none.
  Ipv4Address gateway = 0;
  std::uint16_t mtu = 1500;
  // Keys sequence numbers and SYN cookies. It must be random.
  SecretKey secret{};
  // Of the stacks that share an address, one announces it and answers ARP and ping. The others only learn.
  bool speaks_for_address = true;
  // Those stacks connect from ports of their own: this one from those that leave `port_remainder`.
  unsigned port_modulus = 1;
  unsigned port_remainder = 0;

  // The most payload to give the link at once, for it to cut into segments; 0 for one segment at a time.
  std::uint32_t segmentation_offload_bytes = 0;

  // What a connection starts with, and never goes below.
  std::int64_t send_buffer_bytes = std::int64_t{512} << 10U;
  std::int64_t receive_buffer_bytes = std::int64_t{512} << 10U;
  // What each may grow to on a long or fast path, within a quarter of the total.
  std::int64_t max_buffer_bytes = std::int64_t{16} << 20U;
  // For all buffers together. Beyond it each buffer still gets two pages, so that every connection moves.
  std::size_t total_buffer_bytes = std::size_t{1} << 30U;
  // In any state. A SYN beyond it is reset.
  std::size_t max_connections = std::size_t{1} << 18U;
  // A SYN beyond it is answered with a cookie.
  std::size_t max_half_open = 1024;
  // A connection beyond it is forgotten at once.
  std::size_t max_time_wait = 16384;
  std::size_t max_neighbors = 4096;

  Duration delayed_ack = std::chrono::microseconds(500);
  // The least wait before a loss probe, which keeps a peer's scheduling jitter from looking like loss.
  Duration min_probe_timeout = std::chrono::microseconds(200);
  // How long data may go unacknowledged (R2 of RFC 9293 3.8.3).
  Duration give_up_after = std::chrono::seconds(120);
  Duration time_wait = std::chrono::seconds(60);
  // How long a connection that the application closed may make no progress.
  Duration orphan_timeout = std::chrono::seconds(60);
  Duration keepalive_idle = std::chrono::seconds(30);
  Duration keepalive_interval = std::chrono::seconds(10);
  int keepalive_probes = 6;

  Ipv4Address netmask() const { return prefix_length == 0 ? 0 : ~Ipv4Address{0} << (32 - prefix_length); }
  bool on_link(Ipv4Address other) const { return ((other ^ address) & netmask()) == 0; }
};

}  // namespace mx::tcp
