// A Link over kernel sockets, polled with epoll. Generator thread only.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <stdexcept>
#include <vector>

#include "bench/link.h"
#include "bench/sockets.h"

namespace mxbench {
namespace {

class SocketLink final : public Link {
 public:
  Id connect(const Address& address) override {
    const auto id = static_cast<Id>(sockets_.size());
    sockets_.push_back(connect_to(address));
    if (fcntl(sockets_.back().get(), F_SETFL, O_NONBLOCK) != 0) {
      throw_errno("fcntl");
    }
    watch(EPOLL_CTL_ADD, id);
    return id;
  }

  std::size_t send(Id id, std::string_view bytes) override {
    return transferred(::send(sockets_[id].get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
  }

  std::size_t receive(Id id, std::span<char> buffer) override {
    const ssize_t result = recv(sockets_[id].get(), buffer.data(), buffer.size(), 0);
    if (result == 0) {
      throw std::runtime_error("the broker closed a connection");
    }
    return transferred(result);
  }

  std::span<const Id> poll() override {
    const std::size_t count = transferred(epoll_wait(epoll_.get(), events_.data(), kMaxEvents, 0));
    for (std::size_t index = 0; index < count; ++index) {
      readable_[index] = events_[index].data.u32;
    }
    return {readable_.data(), count};
  }

  void mute(Id id) override { watch(EPOLL_CTL_DEL, id); }

 private:
  static constexpr int kMaxEvents = 256;

  static std::size_t transferred(ssize_t result) {
    if (result >= 0) {
      return static_cast<std::size_t>(result);
    }
    if (errno != EAGAIN && errno != EINTR) {
      throw_errno("the broker closed a connection");
    }
    return 0;
  }

  void watch(int operation, Id id) {
    epoll_event event{.events = EPOLLIN, .data = {.u32 = id}};
    if (epoll_ctl(epoll_.get(), operation, sockets_[id].get(), &event) != 0) {
      throw_errno("epoll_ctl");
    }
  }

  Descriptor epoll_{mx::or_throw(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")};
  std::vector<Descriptor> sockets_;
  std::array<epoll_event, kMaxEvents> events_{};
  std::array<Id, kMaxEvents> readable_{};
};

}  // namespace

std::unique_ptr<Link> make_socket_link() { return std::make_unique<SocketLink>(); }

}  // namespace mxbench
