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

ssize_t SocketTransport::read_and_deliver(StreamId stream, Bulk& bulk) {
  constexpr std::size_t kSparingReadBytes = 16 * 1024;
  const ssize_t result = splicer_.read(socket_of(stream), sparing_ ? kSparingReadBytes : SIZE_MAX, bulk && !sparing_);
  if (result <= 0) return result < 0 ? -errno : 0;
  bulk.note_read(result);
  events_->on_data(stream, {splicer_.data(), static_cast<std::size_t>(result)});
  splicer_.finish();
  return result;
}

std::size_t SocketTransport::forward(StreamId stream, std::span<iovec> queued, std::string_view input) {
  if (!splicer_.stage(input)) return 0;
  const std::size_t queued_bytes = total_bytes(queued);
  if (queued_bytes > 0) {
    const msghdr message{.msg_iov = queued.data(), .msg_iovlen = queued.size()};
    const ssize_t taken = sendmsg(socket_of(stream), &message, MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE);
    if (taken != static_cast<ssize_t>(queued_bytes)) return std::max<ssize_t>(taken, 0);
  }
  return queued_bytes + splicer_.pass_to(socket_of(stream));
}

void SocketTransport::close_socket(StreamId stream) {
  if (splicer_.is_reading(socket_of(stream))) splicer_.finish();
  sockets_[stream] = {};
}

void SocketTransport::shutdown_output(StreamId stream) { shutdown(socket_of(stream), SHUT_WR); }

bool SocketTransport::all_acknowledged(StreamId stream) {
  int unacknowledged_bytes = 0;
  return ioctl(socket_of(stream), SIOCOUTQ, &unacknowledged_bytes) < 0 || unacknowledged_bytes == 0;
}

bool SocketTransport::is_dead(StreamId stream) {
  pollfd state{socket_of(stream), POLLRDHUP, 0};
  return ::poll(&state, 1, 0) > 0;
}

}  // namespace mx::dataplane
