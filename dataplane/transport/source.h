// A transport that a shard can sleep on together with others, and that can open connections. Shard thread.
#pragma once

#include <poll.h>

#include "dataplane/transport/transport.h"

namespace mx::dataplane {

class Source : public Transport {
 public:
  static constexpr std::size_t kWatchedDescriptors = 2;
  using Watched = std::span<pollfd, kWatchedDescriptors>;

  // Starts a connection, which ends in on_open() with Listener::kNone, or else in on_end(). Until then the stream can
  // only be closed. Throws std::system_error when it cannot even start.
  virtual StreamId connect(const proto::SocketAddress& remote) = 0;

  // Makes the stream's close() discard what was taken and is not acknowledged, where the stack is our own.
  virtual void discard_at_close(StreamId /*stream*/) {}

  // The two halves of wait(), for a caller that sleeps between them. The first fills in the descriptors that become
  // ready when poll() has work or wake() is called, and returns how much of `timeout` may be slept, which can be none.
  virtual Duration begin_wait(Duration timeout, Watched watched) = 0;
  virtual void end_wait(Watched watched) = 0;
};

inline constexpr pollfd kNotWatched{-1, 0, 0};

inline void sleep_on(std::span<pollfd> watched, Duration timeout) {
  if (timeout <= Duration::zero()) return;
  const timespec limit{timeout / std::chrono::seconds(1), (timeout % std::chrono::seconds(1)).count()};
  ppoll(watched.data(), watched.size(), &limit, nullptr);
}

}  // namespace mx::dataplane
