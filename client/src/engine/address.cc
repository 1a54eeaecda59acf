// Parses addresses, on any thread, and looks names up, on the look-up's own.
#include "client/src/engine/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "client/src/engine/poller.h"

namespace multiplexer::detail {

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

HostAndPort canonical(const HostAndPort& target) {
  const auto address = SocketAddress::parse(target);
  if (!address || address->any.sa_family == AF_INET) return target;
  const in6_addr& ip = address->v6.sin6_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (IN6_IS_ADDR_V4MAPPED(&ip)) {
    inet_ntop(AF_INET, ip.s6_addr + sizeof ip - sizeof(in_addr), text.data(), text.size());
  } else {
    inet_ntop(AF_INET6, &ip, text.data(), text.size());
  }
  return {text.data(), target.second};
}

Lookup::Lookup(HostAndPort target, decltype(ClientOptions::resolver) resolver, const Poller& poller)
    : thread_([this, target = std::move(target), resolver = std::move(resolver), &poller] {
        try {
          if (!resolver) {
            ask_system(target);
          } else {
            for (const std::string& ip : resolver(target.first)) {
              if (const auto address = SocketAddress::parse({ip, target.second})) addresses_.push_back(*address);
            }
          }
        } catch (const std::exception& error) {
          error_ = error.what();
        }
        done_ = true;
        poller.wake();
      }) {}

void Lookup::ask_system(const HostAndPort& target) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(target.first.c_str(), std::to_string(target.second).c_str(), &hints, &found)) {
    error_ = gai_strerror(error);
    return;
  }
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& address = addresses_.emplace_back();
    std::memcpy(&address, entry->ai_addr, std::min<std::size_t>(entry->ai_addrlen, sizeof address));
  }
  freeaddrinfo(found);
}

}  // namespace multiplexer::detail
