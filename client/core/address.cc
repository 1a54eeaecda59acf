// Parses addresses. Any thread.
#include "client/core/address.h"

#include <arpa/inet.h>

#include <array>

namespace multiplexer::core {

std::optional<SocketAddress> SocketAddress::parse(const HostAndPort& target) {
  SocketAddress address{};
  in_addr v4{};
  if (inet_pton(AF_INET, target.first.c_str(), &v4) == 1) {
    address.v4 = {.sin_family = AF_INET, .sin_port = htons(target.second), .sin_addr = v4};
  } else if (inet_pton(AF_INET6, target.first.c_str(), &address.v6.sin6_addr) == 1) {
    address.v6.sin6_family = AF_INET6;
    address.v6.sin6_port = htons(target.second);
  } else {
    return std::nullopt;
  }
  return address;
}

HostAndPort SocketAddress::to_target() const {
  const in6_addr& ip = v6.sin6_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (any.sa_family == AF_INET) {
    inet_ntop(AF_INET, &v4.sin_addr, text.data(), text.size());
  } else if (IN6_IS_ADDR_V4MAPPED(&ip)) {
    inet_ntop(AF_INET, ip.s6_addr + sizeof ip - sizeof(in_addr), text.data(), text.size());
  } else {
    inet_ntop(AF_INET6, &ip, text.data(), text.size());
  }
  return {text.data(), ntohs(any.sa_family == AF_INET ? v4.sin_port : v6.sin6_port)};
}

HostAndPort canonical(const HostAndPort& target) {
  const auto address = SocketAddress::parse(target);
  return address ? address->to_target() : target;
}

}  // namespace multiplexer::core
