#include "dataplane/transport/kernel/socket_transport.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "dataplane/transport/kernel/sockets.h"

namespace mx::dataplane {

SocketTransport::SocketTransport() : wake_event_(or_throw(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

void SocketTransport::accept_for(Listeners listeners, std::vector<SocketTransport*> shards) {
  listeners_ = std::move(listeners);
  shards_ = std::move(shards);
}

void SocketTransport::wake() { eventfd_write(wake_event_.get(), 1); }

void SocketTransport::deal(Descriptor socket, Listener listener) {
  SocketTransport& shard = *shards_[next_shard_++ % shards_.size()];
  if (&shard == this) return open({std::move(socket), listener});
  shard.dealt_.push({std::move(socket), listener});
  shard.wake();
}

bool SocketTransport::take_dealt() {
  return dealt_.drain([&](Dealt& dealt) { open(std::move(dealt)); });
}

void SocketTransport::open(Dealt dealt) {
  if (free_streams_.empty()) {
    free_streams_.push_back(sockets_.size());
    sockets_.emplace_back();
  }
  const StreamId stream = free_streams_.back();
  free_streams_.pop_back();
  sockets_[stream] = std::move(dealt.socket);
  adopt(stream);
  events_->on_open(stream, remote_address(socket_of(stream)), dealt.listener);
}

bool SocketTransport::note_accept_error(int error, Instant now) {
  if (error == EAGAIN || error == EINTR || error == ECONNABORTED || error == ECANCELED) return false;
  accept_failures_.add();
  accept_rests_until_ = now + std::chrono::milliseconds(100);
  return true;
}

ssize_t SocketTransport::read_and_deliver(StreamId stream) {
  const std::span<char> space = events_->input_space(stream);
  const ssize_t result = recv(socket_of(stream), space.data(), std::min(read_limit_bytes_, space.size()), MSG_DONTWAIT);
  if (result <= 0) return result < 0 ? -errno : 0;
  events_->on_data(stream, {space.data(), static_cast<std::size_t>(result)});
  return result;
}

void SocketTransport::shutdown_output(StreamId stream) { shutdown(socket_of(stream), SHUT_WR); }

std::size_t SocketTransport::unacknowledged_bytes(StreamId stream) {
  int bytes = 0;
  return ioctl(socket_of(stream), SIOCOUTQ, &bytes) < 0 ? 0 : bytes;
}

bool SocketTransport::is_dead(StreamId stream) {
  pollfd state{socket_of(stream), POLLRDHUP, 0};
  return ::poll(&state, 1, 0) > 0;
}

}  // namespace mx::dataplane
