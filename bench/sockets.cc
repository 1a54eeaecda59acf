// Kernel TCP sockets, as the generator and the relay open them. Any thread.
#include "bench/sockets.h"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <system_error>

#include "multiplexer/endpoint.h"

namespace mxbench {
namespace {

template <typename Value>
void set_option(const Descriptor& socket, int level, int name, const Value& value) {
  if (setsockopt(socket.get(), level, name, &value, sizeof value) != 0) {
    throw_errno("setsockopt");
  }
}

// Returns a socket for the first of the name's addresses on which `attempt` succeeds.
template <typename Attempt>
Descriptor open_first(const Address& address, const char* verb, Attempt attempt) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
      status != 0) {
    throw std::runtime_error(fmt::format("cannot resolve {}: {}", address.host, gai_strerror(status)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  int error = 0;
  for (const addrinfo* candidate = found; candidate != nullptr; candidate = candidate->ai_next) {
    Descriptor socket(
        mx::or_throw(::socket(candidate->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot open a socket"));
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    if (attempt(socket, *candidate)) {
      return socket;
    }
    error = errno == EINPROGRESS ? ETIMEDOUT : errno;  // How connect() reports SO_SNDTIMEO.
  }
  throw std::system_error(error, std::generic_category(), fmt::format("cannot {} {}", verb, to_string(address)));
}

}  // namespace

void throw_errno(const std::string& what) { throw std::system_error(errno, std::generic_category(), what); }

std::string to_string(const Address& address) { return multiplexer::format_endpoint(address.host, address.port); }

Descriptor connect_to(const Address& address) {
  return open_first(address, "connect to", [](const Descriptor& socket, const addrinfo& target) {
    set_option(socket, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = 10, .tv_usec = 0});
    // Closing resets: thousands of sockets in TIME-WAIT would slow the next run's connects.
    set_option(socket, SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
    return connect(socket.get(), target.ai_addr, target.ai_addrlen) == 0;
  });
}

Descriptor listen_on(const Address& address) {
  return open_first(address, "listen on", [](const Descriptor& socket, const addrinfo& local) {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    return bind(socket.get(), local.ai_addr, local.ai_addrlen) == 0 && listen(socket.get(), SOMAXCONN) == 0;
  });
}

}  // namespace mxbench
