#include "dataplane/transport/kernel/socket_transport.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "dataplane/transport/kernel/sockets.h"
#include "proto/invariant.h"
#include "proto/ring_memory.h"

namespace mx::dataplane {

SocketTransport::SocketTransport() : wake_event_(or_throw(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

void SocketTransport::accept_for(Listeners listeners, std::vector<SocketTransport*> shards) {
  listeners_ = std::move(listeners);
  shards_ = std::move(shards);
}

void SocketTransport::wake() { eventfd_write(wake_event_.get(), 1); }

void SocketTransport::assign(Descriptor socket, Listener listener) {
  SocketTransport& shard = listener == Listener::kLocal ? *this : *shards_[next_shard_++ % shards_.size()];
  if (&shard == this) return open({std::move(socket), listener});
  shard.assigned_.push({std::move(socket), listener});
  shard.wake();
}

bool SocketTransport::open_assigned() {
  return assigned_.drain([&](Accepted& accepted) { open(std::move(accepted)); });
}

void SocketTransport::open(Accepted accepted) {
  const StreamId stream = add_socket(std::move(accepted.socket));
  adopt(stream, false);
  events_->on_open(stream, remote_address(socket_of(stream)), accepted.listener);
}

StreamId SocketTransport::connect(const proto::SocketAddress& remote) {
  const StreamId stream = add_socket(connect_to(remote));
  adopt(stream, true);
  return stream;
}

bool SocketTransport::send_descriptor(StreamId stream, std::string_view bytes, int descriptor) {
  return proto::send_with_descriptor(socket_of(stream), bytes, descriptor);
}

bool SocketTransport::connect_failed(StreamId stream) const {
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(socket_of(stream), SOL_SOCKET, SO_ERROR, &error, &size) < 0 || error != 0;
}

void SocketTransport::report_connect(StreamId stream, bool failed) {
  if (failed) return events_->on_end(stream, true);
  events_->on_open(stream, remote_address(socket_of(stream)), Listener::kNone);
}

StreamId SocketTransport::add_socket(Descriptor socket) {
  if (free_streams_.empty()) {
    free_streams_.push_back(sockets_.size());
    sockets_.emplace_back();
  }
  const StreamId stream = free_streams_.back();
  free_streams_.pop_back();
  MX_INVARIANT(!sockets_[stream]);
  sockets_[stream] = std::move(socket);
  return stream;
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
