// IP addresses and CIDR blocks as values. Any thread.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace mx::proto {

// IPv4 is held in its IPv6-mapped form, so that a dual-stack listener and a rules file agree on it.
struct IpAddress {
  std::array<std::uint8_t, 16> bytes{};

  static std::optional<IpAddress> parse(const std::string& text);
  static IpAddress from_v4(std::uint32_t network_order);

  bool is_v4() const;
  bool is_loopback() const;
  std::string to_string() const;
  bool operator==(const IpAddress&) const = default;
};

struct SocketAddress {
  IpAddress ip;
  std::uint16_t port = 0;

  std::string to_string() const;
};

struct CidrBlock {
  IpAddress base;
  unsigned prefix_bits = 128;  // of the 128

  // "10.0.0.0/8", "fd00::/8", or one address.
  static std::optional<CidrBlock> parse(const std::string& text);
  bool contains(const IpAddress& address) const;
};

}  // namespace mx::proto
