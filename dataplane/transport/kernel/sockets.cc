#include "dataplane/transport/kernel/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstring>
#include <memory>
#include <thread>

#include "multiplexer/endpoint.h"
#include "proto/text.h"

namespace mx::dataplane {
namespace {

proto::SocketAddress from_kernel(const sockaddr_in6& storage) {
  if (storage.sin6_family == AF_INET6) {
    proto::SocketAddress address{.port = ntohs(storage.sin6_port)};
    std::memcpy(address.ip.bytes.data(), &storage.sin6_addr, address.ip.bytes.size());
    return address;
  }
  sockaddr_in v4;
  std::memcpy(&v4, &storage, sizeof v4);
  return {proto::IpAddress::from_v4(v4.sin_addr.s_addr), ntohs(v4.sin_port)};
}

const char* advice_for_bind(int error) {
  switch (error) {
    case EADDRINUSE:
      return "; stop the program that has the port, or choose another";
    case EADDRNOTAVAIL:
      return "; give an address of this host";
    case EACCES:
      return "; a port below 1024 needs CAP_NET_BIND_SERVICE";
    default:
      return "";
  }
}

void set_option(const Descriptor& socket, int level, int name, int value, const std::string& failure) {
  or_throw(setsockopt(socket.get(), level, name, &value, sizeof value), failure);
}

void set_stream_options(const Descriptor& socket, const std::string& failure) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1, failure);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1, failure);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 30, failure);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10, failure);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 6, failure);
}

// Loopback has no queue to protect, and pacing (BBR's) would arm a timer for each packet. Every user may ask for Reno.
void use_reno(const Descriptor& socket) { setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, "reno", 4); }

}  // namespace

bool bind_patiently(const std::function<bool()>& binds) {
  for (int tries_left = 50; !binds(); --tries_left) {
    if (errno != EADDRINUSE || tries_left == 0) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

Descriptor listen_on(const std::string& host, std::uint16_t port) {
  const std::string failure = "cannot listen on " + proto::printable(multiplexer::format_endpoint(host, port));
  const addrinfo hints{.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw std::runtime_error(failure + ": " + gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, &freeaddrinfo);

  Descriptor listener(or_throw(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), failure));
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1, failure);
  set_stream_options(listener, failure);
  if (found->ai_family == AF_INET6) set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0, failure);
  if (!bind_patiently([&] { return bind(listener.get(), found->ai_addr, found->ai_addrlen) == 0; })) {
    throw std::runtime_error(failure + ": " + std::strerror(errno) + advice_for_bind(errno));
  }
  if (local_address(listener.get()).ip.is_loopback()) use_reno(listener);
  or_throw(listen(listener.get(), 65'535), failure);  // the kernel lowers it to net.core.somaxconn
  return listener;
}

Descriptor connect_to(const proto::SocketAddress& remote) {
  const std::string failure = "cannot connect to " + remote.to_string();
  const bool is_v4 = remote.ip.is_v4();
  Descriptor stream(
      or_throw(socket(is_v4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), failure));
  set_stream_options(stream, failure);
  if (remote.ip.is_loopback()) use_reno(stream);

  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(remote.port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(remote.port)};
  std::memcpy(&v4.sin_addr, &remote.ip.bytes[12], sizeof v4.sin_addr);
  std::memcpy(&v6.sin6_addr, remote.ip.bytes.data(), sizeof v6.sin6_addr);
  const int result = is_v4 ? connect(stream.get(), reinterpret_cast<const sockaddr*>(&v4), sizeof v4)
                           : connect(stream.get(), reinterpret_cast<const sockaddr*>(&v6), sizeof v6);
  if (result < 0 && errno != EINPROGRESS) or_throw(result, failure);
  return stream;
}

proto::SocketAddress local_address(int socket) {
  sockaddr_in6 storage{};
  socklen_t size = sizeof storage;
  or_throw(getsockname(socket, reinterpret_cast<sockaddr*>(&storage), &size), "getsockname");
  return from_kernel(storage);
}

proto::SocketAddress remote_address(int socket) {
  sockaddr_in6 storage{};
  // SO_PEERNAME refuses a buffer that is larger than the address.
  for (socklen_t size : {sizeof(sockaddr_in6), sizeof(sockaddr_in)}) {
    if (getsockopt(socket, SOL_SOCKET, SO_PEERNAME, &storage, &size) == 0) break;
  }
  return from_kernel(storage);
}

}  // namespace mx::dataplane
