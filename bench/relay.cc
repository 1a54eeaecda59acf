// The byte relay: one read and one write, the least that a broker on kernel sockets can do. Main thread.
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <map>
#include <vector>

#include "bench/servers.h"
#include "bench/sockets.h"

namespace mxbench {
namespace {

class Relay {
 public:
  Relay(const Address& address, std::size_t buffer_bytes) : listener_(listen_on(address)), buffer_(buffer_bytes) {
    watch(listener_);
  }

  void turn(int timeout_ms) {
    std::array<epoll_event, 16> events{};
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
    for (int index = 0; index < count; ++index) {
      const int fd = events[static_cast<std::size_t>(index)].data.fd;
      if (fd == listener_.get()) {
        accept_one();
      } else {
        for (int reads = 0; reads < kMostReadsInARow && forward(fd); ++reads) {
        }
      }
    }
  }

 private:
  static constexpr int kMostReadsInARow = 64;

  struct End {
    Descriptor socket;
    char side = 0;  // Until its first byte comes.
  };

  void watch(const Descriptor& socket) {
    epoll_event event{.events = EPOLLIN, .data = {.fd = socket.get()}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &event) != 0) {
      throw_errno("epoll_ctl");
    }
  }

  void accept_one() {
    Descriptor socket(mx::or_throw(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"));
    watch(socket);
    const int fd = socket.get();
    ends_.emplace(fd, End{std::move(socket)});
  }

  // Writes block, which is the relay's back-pressure. One that fails shows as that connection's next read.
  // Returns whether the buffer was filled: more is then likely to wait, and asking epoll would be a wasted call.
  bool forward(int fd) {
    End& source = ends_.at(fd);
    const ssize_t size = recv(fd, buffer_.data(), source.side == 0 ? 1 : buffer_.size(), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) {
      return false;
    }
    if (size <= 0) {
      ends_.erase(fd);
    } else if (source.side == 0) {
      source.side = buffer_.front() == kRelayFront ? kRelayFront : kRelayBack;
      send(fd, &kRelayWelcome, 1, MSG_NOSIGNAL);
    } else {
      for (const auto& [other_fd, other] : ends_) {
        if (other.side != 0 && other.side != source.side) {
          send(other_fd, buffer_.data(), static_cast<std::size_t>(size), MSG_NOSIGNAL);
        }
      }
    }
    return size == std::ssize(buffer_);
  }

  Descriptor listener_;
  Descriptor epoll_{mx::or_throw(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")};
  std::map<int, End> ends_;
  std::vector<char> buffer_;
};

}  // namespace

void serve_relay(const Address& address, std::size_t buffer_bytes, bool spin) {
  Relay relay(address, buffer_bytes);
  for (;;) {
    relay.turn(spin ? 0 : -1);
  }
}

}  // namespace mxbench
