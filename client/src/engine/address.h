// Socket addresses, and the look-up of a host name, which runs on a thread of its own because it blocks.
#pragma once

#include <netinet/in.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "multiplexer/options.h"

namespace multiplexer::detail {

class Poller;

using HostAndPort = std::pair<std::string, std::uint16_t>;

union SocketAddress {
  sockaddr_in6 v6;  // the largest first, so that {} clears them all
  sockaddr_in v4;
  sockaddr any;

  // Nothing for a host name. Takes none of the resolver's locks, which a forked child could find held.
  static std::optional<SocketAddress> parse(const HostAndPort& target);
  socklen_t size() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }
};

// The same for every spelling of an address.
HostAndPort canonical(const HostAndPort& target);

class Lookup {
 public:
  // Wakes `poller` when it is done.
  Lookup(HostAndPort target, decltype(ClientOptions::resolver) resolver, const Poller& poller);
  ~Lookup() { thread_.join(); }

  bool done() const { return done_; }
  // Once it is done: the addresses, or why there are none.
  const std::vector<SocketAddress>& addresses() const { return addresses_; }
  const std::string& error() const { return error_; }

 private:
  void ask_system(const HostAndPort& target);

  std::vector<SocketAddress> addresses_;
  std::string error_ = "it has no address";
  std::atomic<bool> done_ = false;
  std::thread thread_;
};

}  // namespace multiplexer::detail
