// A broker's name, and the socket addresses that it stands for. Any thread.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace multiplexer::core {

using HostAndPort = std::pair<std::string, std::uint16_t>;

union SocketAddress {
  sockaddr_in6 v6;  // the largest first, so that {} clears them all
  sockaddr_in v4;
  sockaddr any;

  // Nothing for a host name. Takes none of the resolver's locks, which a forked child could find held.
  static std::optional<SocketAddress> parse(const HostAndPort& target);
  HostAndPort to_target() const;
  socklen_t size() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }
};

// The same for every spelling of an address.
HostAndPort canonical(const HostAndPort& target);

}  // namespace multiplexer::core
