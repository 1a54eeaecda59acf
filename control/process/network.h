// The backends that the flags ask for, and for each shard one transport over all of them. Main thread, unless stated.
#pragma once

#include "control/monitor/metrics.h"
#include "control/process/options.h"
#include "control/shared_memory.h"
#include "control/tls/tls_keeper.h"

namespace mx::control {

class Network {
 public:
  // Throws what the constructor would for flags that cannot work on any host, and touches nothing.
  static void check(const Options& options);

  // Listens, or throws std::runtime_error.
  Network(const Options& options, dataplane::SharedState& shared);

  dataplane::Transport& transport(unsigned shard) { return *transports_[shard]; }
  // The one for --address first.
  const std::vector<std::unique_ptr<Backend>>& backends() const { return backends_; }

  // Null without --tls-address, which is on the first backend.
  TlsKeeper* tls() { return tls_.get(); }

  // Those that shared memory may take, beside the connections' own.
  std::size_t other_descriptors() const { return shared_memory_ ? shared_memory_->most_descriptors() : 0; }

  // The monitor's thread.
  NetworkFigures figures() const;

 private:
  void set_up_shared_memory(const Options& options, dataplane::SharedState& shared);

  std::vector<std::unique_ptr<Backend>> backends_;
  std::optional<SharedMemory> shared_memory_;
  std::vector<std::unique_ptr<dataplane::Transport>> transports_;
  std::unique_ptr<TlsKeeper> tls_;  // its worker must end before the transports do
};

}  // namespace mx::control
