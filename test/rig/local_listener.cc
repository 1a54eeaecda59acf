#include "test/rig/local_listener.h"

#include <fmt/core.h>
#include <poll.h>

#include <random>

#include "proto/ring_memory.h"

namespace mx::rig {

LocalListener::LocalListener(FakeTransport& transport)
    : transport_(transport),
      name_('\0' + fmt::format("mxd-rig-{:08x}{:08x}", std::random_device()(), getpid())),
      listener_(or_throw(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket")) {
  const proto::UnixAddress address = proto::unix_address(name_).value();
  or_throw(bind(listener_.get(), address.get(), address.size), "bind");
  or_throw(listen(listener_.get(), SOMAXCONN), "listen");
}

bool LocalListener::pump() {
  std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}};
  for (const Bell& bell : bells_) watched.push_back({bell.fake.input_ended ? -1 : bell.real.get(), POLLIN, 0});
  bool moved = ::poll(watched.data(), watched.size(), 0) > 0;
  auto state = watched.begin();
  for (Bell& bell : bells_) {
    if ((++state)->revents != 0) {
      std::array<char, 64> packet;
      const ssize_t size = recv(bell.real.get(), packet.data(), packet.size(), 0);
      bell.fake.input.append(packet.data(), std::max<ssize_t>(size, 0));
      bell.fake.input_ended = size <= 0;
    }
    moved |= bell.fake.closed || !bell.fake.output.empty();
    if (!std::exchange(bell.fake.output, {}).empty()) send(bell.real.get(), "", 1, MSG_NOSIGNAL);
  }
  bells_.remove_if([](const Bell& bell) { return bell.fake.closed; });
  if (watched.front().revents != 0) {
    Bell& bell = bells_.emplace_back();
    bell.real =
        Descriptor(or_throw(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC), "accept"));
    bell.fake.local_descriptor = bell.real.get();
    transport_.connect(bell.fake);
  }
  return moved;
}

}  // namespace mx::rig
