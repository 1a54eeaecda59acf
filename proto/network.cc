#include "proto/network.h"

#include <arpa/inet.h>

#include <charconv>
#include <cstring>

#include "multiplexer/endpoint.h"

namespace mx::proto {
namespace {
constexpr std::size_t kV4Offset = 12;
}

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  if (text.find('\0') != std::string::npos) return std::nullopt;
  if (std::uint32_t v4 = 0; inet_pton(AF_INET, text.c_str(), &v4) == 1) return from_v4(v4);
  if (IpAddress v6; inet_pton(AF_INET6, text.c_str(), v6.bytes.data()) == 1) return v6;
  return std::nullopt;
}

IpAddress IpAddress::from_v4(std::uint32_t network_order) {
  IpAddress address;
  address.bytes[10] = address.bytes[11] = 0xFF;
  std::memcpy(&address.bytes[kV4Offset], &network_order, sizeof network_order);
  return address;
}

bool IpAddress::is_v4() const { return CidrBlock{from_v4(0), 8 * kV4Offset}.contains(*this); }

bool IpAddress::is_loopback() const {
  return is_v4() ? bytes[kV4Offset] == 127 : std::memcmp(bytes.data(), &in6addr_loopback, bytes.size()) == 0;
}

std::string IpAddress::to_string() const {
  char text[INET6_ADDRSTRLEN];
  return is_v4() ? inet_ntop(AF_INET, &bytes[kV4Offset], text, sizeof text)
                 : inet_ntop(AF_INET6, bytes.data(), text, sizeof text);
}

std::string SocketAddress::to_string() const { return multiplexer::format_endpoint(ip.to_string(), port); }

std::optional<CidrBlock> CidrBlock::parse(const std::string& text) {
  const std::size_t slash = text.find('/');
  const std::optional<IpAddress> base = IpAddress::parse(text.substr(0, slash));
  if (!base) return std::nullopt;
  if (slash == std::string::npos) return CidrBlock{*base};

  const unsigned width = text.find(':') == std::string::npos ? 32 : 128;
  const char* const end = text.data() + text.size();
  unsigned bits = 0;
  const auto [stop, error] = std::from_chars(text.data() + slash + 1, end, bits);
  if (error != std::errc() || stop != end || bits > width) return std::nullopt;
  return CidrBlock{*base, bits + 128 - width};
}

bool CidrBlock::contains(const IpAddress& address) const {
  const unsigned whole = prefix_bits / 8;
  const unsigned rest = prefix_bits % 8;
  return std::memcmp(base.bytes.data(), address.bytes.data(), whole) == 0 &&
         (rest == 0 || (base.bytes[whole] ^ address.bytes[whole]) >> (8 - rest) == 0);
}

}  // namespace mx::proto
