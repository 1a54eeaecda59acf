#include "dataplane/transport/epoll/epoll_transport.h"

#include <sys/epoll.h>
#include <sys/socket.h>

namespace mx::dataplane {
namespace {

// Level-triggered, with one read for each ready socket and poll, which is also its budget.
class EpollTransport final : public SocketTransport {
 public:
  EpollTransport() : epoll_(or_throw(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")) {
    or_throw(control(EPOLL_CTL_ADD, wake_event_.get(), EPOLLIN | EPOLLET, kWakeToken), "epoll_ctl");
  }

  void start(StreamEvents& events) override { events_ = &events; }

  bool poll(Instant now) override {
    if (!accepting_ && may_accept(now)) watch_listeners(true);
    if (ready_count_ <= 0) ready_count_ = epoll_wait(epoll_.get(), ready_.data(), ready_.size(), 0);
    const int count = std::exchange(ready_count_, 0);
    for (int index = 0; index < count; ++index) {
      const std::uint64_t token = ready_[index].data.u64;
      if (token < kListenerToken) {
        serve(static_cast<StreamId>(token), ready_[index].events);
      } else if (token != kWakeToken) {
        accept_some(static_cast<Listener>(token - kListenerToken), now);
      }
    }
    // Only now can no event in hand be mistaken for a new socket's.
    for (const StreamId stream : closed_) reuse(stream);
    closed_.clear();
    return open_assigned() || count > 0;
  }

  void wait(Duration timeout) override {
    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(std::max(timeout, Duration())).count();
    ready_count_ = epoll_wait(epoll_.get(), ready_.data(), ready_.size(), static_cast<int>(milliseconds));
  }

  Duration begin_wait(Duration timeout, Watched watched) override {
    watched[0] = {epoll_.get(), POLLIN, 0};
    return timeout;
  }
  void end_wait(Watched /*watched*/) override {}

  void send(std::span<Send> sends) override {
    for (Send& send : sends) {
      const msghdr message{.msg_iov = send.parts.data(), .msg_iovlen = send.parts.size()};
      const ssize_t result = sendmsg(socket_of(send.stream), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
      send.taken = std::max<ssize_t>(result, 0);
      send.failed = result < 0 && errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM;
      if (send.failed) shutdown(socket_of(send.stream), SHUT_RD);  // so that its input surely ends too
      streams_[send.stream].blocked = !send.failed && send.taken < send.bytes;
      watch(send.stream);
    }
  }

  void stop_reading(StreamId stream) override { set_paused(stream, true); }
  void resume_reading(StreamId stream) override { set_paused(stream, false); }

  void close(StreamId stream) override {
    streams_[stream] = {.ended = true};
    close_socket(stream);  // which also takes it out of the epoll set
    closed_.push_back(stream);
  }

  void stop_accepting() override { listeners_ = {}; }

 private:
  static constexpr std::uint64_t kListenerToken = std::uint64_t{1} << 32;
  static constexpr std::uint64_t kWakeToken = std::uint64_t{1} << 33;
  static constexpr int kAcceptsPerPoll = 64;

  struct Stream {
    bool connecting = false;
    bool paused = false;
    bool ended = false;
    bool blocked = false;
    std::uint32_t watched = 0;
  };

  int control(int operation, int descriptor, std::uint32_t events, std::uint64_t token) {
    epoll_event event{events, {.u64 = token}};
    return epoll_ctl(epoll_.get(), operation, descriptor, &event);
  }

  void adopt(StreamId stream, bool connecting) override {
    if (stream >= streams_.size()) streams_.resize(stream + 1);
    streams_[stream] = {.connecting = connecting, .blocked = connecting};
    watch(stream);
  }

  void set_paused(StreamId stream, bool paused) {
    streams_[stream].paused = paused;
    watch(stream);
  }

  // A socket that is watched for nothing would still report a reset, again and again, so it leaves the set.
  void watch(StreamId stream) {
    Stream& state = streams_[stream];
    const bool wants_input = !state.connecting && !state.paused && !state.ended;
    const std::uint32_t wanted = (wants_input ? EPOLLIN : 0U) | (state.blocked ? EPOLLOUT : 0U);
    if (wanted == state.watched) return;
    const int operation = wanted == 0 ? EPOLL_CTL_DEL : (state.watched == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD);
    if (control(operation, socket_of(stream), wanted, stream) == 0) {
      state.watched = wanted;
    } else {
      shutdown(socket_of(stream), SHUT_RDWR);  // out of watches: the peer must not wait for a broker that is deaf
    }
  }

  void watch_listeners(bool on) {
    accepting_ = on;
    for (std::size_t index = 0; index < listeners_.size(); ++index) {
      if (!listeners_[index]) continue;
      control(on ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, listeners_[index].get(), EPOLLIN, kListenerToken + index);
    }
  }

  void accept_some(Listener listener, Instant now) {
    const Descriptor& from = listeners_[static_cast<std::size_t>(listener)];
    for (int count = 0; count < kAcceptsPerPoll && from; ++count) {
      Descriptor socket(accept4(from.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!socket) {
        if (note_accept_error(errno, now)) watch_listeners(false);
        return;
      }
      assign(std::move(socket), listener);
    }
  }

  void finish_connect(StreamId stream) {
    const bool failed = connect_failed(stream);
    streams_[stream] = {.ended = failed, .watched = streams_[stream].watched};
    watch(stream);
    report_connect(stream, failed);
  }

  void serve(StreamId stream, std::uint32_t events) {
    if (streams_[stream].connecting) return finish_connect(stream);
    if (streams_[stream].blocked && (events & (EPOLLOUT | EPOLLERR | EPOLLHUP)) != 0) {
      streams_[stream].blocked = false;
      watch(stream);
      events_->on_writable(stream);
    }
    if (streams_[stream].paused || streams_[stream].ended || (events & ~EPOLLOUT) == 0) return;
    const ssize_t result = read_and_deliver(stream);
    if (result > 0 || result == -EAGAIN || result == -EINTR) return;
    streams_[stream].ended = true;
    watch(stream);
    events_->on_end(stream, result < 0);
  }

  const Descriptor epoll_;
  std::vector<Stream> streams_;
  std::vector<StreamId> closed_;
  std::array<epoll_event, 256> ready_;
  int ready_count_ = 0;
  bool accepting_ = false;
};

}  // namespace

std::unique_ptr<SocketTransport> make_epoll_transport() { return std::make_unique<EpollTransport>(); }

}  // namespace mx::dataplane
