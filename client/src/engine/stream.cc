// The plain socket. Under the engine's lock.
#include "client/src/engine/stream.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

#include <system_error>
#include <utility>

namespace multiplexer::detail {

Stream::Stream(Poller& poller, const SocketAddress& address, void* owner)
    : socket_(socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)),
      poller_(poller),
      owner_(owner) {
  if (socket_ < 0) throw std::system_error(errno, std::generic_category());
  poller_.descriptors().add(socket_);
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if ((::connect(socket_, &address.any, address.size()) != 0 && errno != EINPROGRESS) || !watch(EPOLLOUT)) {
    const int error = errno;
    poller_.descriptors().close(socket_);
    throw std::system_error(error, std::generic_category());
  }
}

Stream::~Stream() {
  watch(0);  // closing alone would leave it in the epoll set while a forked child holds a copy
  poller_.descriptors().close(socket_);
}

bool Stream::watch(std::uint32_t events) {
  if (!poller_.watch(socket_, watched_, events, owner_)) return false;
  watched_ = events;
  return true;
}

Transfer Stream::fail(std::string why) {
  if (error_.empty()) error_ = std::move(why);
  return {Transfer::kEnded};
}

Transfer::Status Stream::establish() {
  int error = 0;
  socklen_t size = sizeof error;
  if (getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &size) != 0) error = errno;
  return error == 0 ? Transfer::kDone : fail(std::generic_category().message(error)).status;
}

Transfer Stream::read(std::span<char> room) {
  const ssize_t bytes = recv(socket_, room.data(), room.size(), 0);
  if (bytes > 0) return {Transfer::kDone, static_cast<std::size_t>(bytes)};
  if (bytes == 0) return fail("the broker closed the connection");
  return errno == EAGAIN ? Transfer{Transfer::kWantsRead} : fail(std::generic_category().message(errno));
}

Transfer Stream::write(std::span<iovec> pieces) {
  std::size_t offered = 0;
  for (const iovec& piece : pieces) offered += piece.iov_len;
  const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
  const ssize_t sent = pieces.size() == 1 ? send(socket_, pieces[0].iov_base, offered, MSG_NOSIGNAL)
                                          : sendmsg(socket_, &message, MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN ? Transfer{Transfer::kWantsWrite} : fail(std::generic_category().message(errno));
  const auto bytes = static_cast<std::size_t>(sent);
  return {bytes == offered ? Transfer::kDone : Transfer::kWantsWrite, bytes};
}

void Stream::end_output() { ::shutdown(socket_, SHUT_WR); }

}  // namespace multiplexer::detail
