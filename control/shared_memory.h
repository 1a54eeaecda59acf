// Sets up shared memory for the peers on this host: a Unix socket for each shard, and the limit. Main thread.
#pragma once

#include <deque>

#include "control/backend.h"
#include "dataplane/transport/kernel/socket_transport.h"
#include "dataplane/transport/shared_memory/ring_allowance.h"

namespace mx::control {

// Outlives the transports that it has wrapped.
class SharedMemory {
 public:
  // Throws std::invalid_argument for a path that no host could use.
  static void check_path(const std::string& path);

  // With an empty `path` the sockets are in the abstract namespace. Throws std::runtime_error.
  SharedMemory(const std::string& path, dataplane::SharedState& shared);

  // Once for each shard: `kernel` is the source in `transport` that is to accept there.
  std::unique_ptr<dataplane::Transport> wrap(unsigned shard, std::unique_ptr<dataplane::Transport> transport,
                                             dataplane::SocketTransport& kernel);

  // For the peers that have rings, and those that ask.
  std::size_t most_descriptors() const { return 2 * allowance_.most_peers() + names_.size(); }

  // Any thread.
  void add_metrics(std::vector<BackendMetric>& metrics) const;

 private:
  // Removes the socket's file, unless it has none.
  struct Name {
    explicit Name(std::string bound) : text(std::move(bound)) {}
    Name(const Name&) = delete;
    ~Name();

    const std::string text;
  };

  void listen_at(const std::string& name);

  dataplane::RingAllowance allowance_;
  std::deque<Name> names_;
  std::vector<Descriptor> listeners_;
};

}  // namespace mx::control
