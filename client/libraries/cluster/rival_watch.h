// Notices a node of the same service that cannot see this node's leases, because one of the two keeps them in its own
// memory. Both would own every partition, so one gives way. Any thread.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "multiplexer/cluster/node.h"

namespace multiplexer::cluster {

class RivalWatch {
 public:
  // Both must outlive the watch.
  RivalWatch(ThreadedClient& client, const NodeOptions& options);

  // Before the node takes a lease: tells the others of it, and gives them a moment to object.
  void arrive();
  // Tells them again, for a rival that was out of reach.
  void announce();
  // False for a message that is no such notice. The client's io thread.
  bool take(const MultiplexerMessage& message);

  // Why this node must give way, if it must.
  std::optional<std::string> verdict() const;

 private:
  MultiplexerMessage notice() const;

  ThreadedClient& client_;
  const NodeOptions& options_;
  const std::uint64_t memory_store_;  // tells one from another; 0 for a store that processes share

  mutable std::mutex mutex_;
  std::condition_variable judged_;
  bool serving_ = false;
  std::optional<std::string> verdict_;
};

}  // namespace multiplexer::cluster
