// The plain socket.
#include "client/links/tcp_link.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>
#include <system_error>

namespace multiplexer::links {
namespace {

using core::Transfer;

bool is_bound_to(int socket, const core::SocketAddress& address) {
  core::SocketAddress own{};
  socklen_t size = sizeof own;
  if (getsockname(socket, &own.any, &size) != 0 || own.v4.sin_port != address.v4.sin_port) return false;
  // The address that stands for any reaches this host too.
  if (address.any.sa_family == AF_INET) {
    return address.v4.sin_addr.s_addr == INADDR_ANY || own.v4.sin_addr.s_addr == address.v4.sin_addr.s_addr;
  }
  return IN6_IS_ADDR_UNSPECIFIED(&address.v6.sin6_addr) || IN6_ARE_ADDR_EQUAL(&own.v6.sin6_addr, &address.v6.sin6_addr);
}

}  // namespace

TcpLink::TcpLink(Poller& poller, const core::SocketAddress& address, core::LinkId id)
    : socket_(poller.descriptors().add(socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                                       "socket")),
      poller_(poller) {
  try {
    start(address, id);
  } catch (...) {
    poller_.descriptors().close(socket_);
    throw;
  }
}

void TcpLink::start(const core::SocketAddress& address, core::LinkId id) {
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (::connect(socket_, &address.any, address.size()) != 0 && errno != EINPROGRESS) {
    throw std::system_error(errno, std::generic_category());
  }
  // With nobody listening on an ephemeral port of this host, the kernel may give us that port, and the socket connects
  // to itself. Closed in the usual way, its TIME-WAIT would keep the broker from starting.
  if (is_bound_to(socket_, address)) {
    abort();
    throw std::system_error(ECONNREFUSED, std::generic_category());
  }
  poller_.watch(socket_, id);
}

TcpLink::~TcpLink() {
  poller_.forget(socket_);  // closing alone would leave it in the epoll set while a forked child holds a copy
  poller_.descriptors().close(socket_);
}

Transfer::Status TcpLink::establish() {
  int error = 0;
  socklen_t size = sizeof error;
  if (getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &size) != 0) error = errno;
  if (error != 0) return fail(std::generic_category().message(error)).status;
  core::SocketAddress peer{};
  size = sizeof peer;
  return getpeername(socket_, &peer.any, &size) == 0 ? Transfer::kDone : Transfer::kWait;
}

Transfer TcpLink::read(std::span<char> room) {
  const ssize_t got = recv(socket_, room.data(), room.size(), 0);
  if (got == 0) return fail("the broker closed the connection");
  if (got < 0) return errno == EAGAIN ? Transfer{Transfer::kWait} : fail(std::generic_category().message(errno));
  const auto bytes = static_cast<std::size_t>(got);
  return {bytes == room.size() ? Transfer::kDone : Transfer::kWait, bytes};  // a short read emptied it: epoll(7)
}

Transfer TcpLink::write(std::span<iovec> pieces) {
  std::size_t offered = 0;
  for (const iovec& piece : pieces) offered += piece.iov_len;
  const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
  const ssize_t sent = pieces.size() == 1 ? send(socket_, pieces[0].iov_base, offered, MSG_NOSIGNAL)
                                          : sendmsg(socket_, &message, MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN ? Transfer{Transfer::kWait} : fail(std::generic_category().message(errno));
  const auto bytes = static_cast<std::size_t>(sent);
  return {bytes == offered ? Transfer::kDone : Transfer::kWait, bytes};
}

void TcpLink::end_output() { output_ended_ = ::shutdown(socket_, SHUT_WR) == 0; }

std::size_t TcpLink::unacknowledged_bytes() {
  int bytes = 0;
  if (ioctl(socket_, SIOCOUTQ, &bytes) != 0 || bytes <= 0) return 0;
  return bytes - (output_ended_ ? 1 : 0);  // the FIN counts as one
}

void TcpLink::abort() {
  const linger none{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket_, SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

}  // namespace multiplexer::links
