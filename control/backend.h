// Sets up one kind of network access and makes a source for each shard on it. Main thread, unless stated.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dataplane/memory/budget.h"
#include "dataplane/transport/source.h"

namespace mx::dataplane {
struct SharedState;
}

namespace mx::control {

using HostAndPort = std::pair<std::string, std::uint16_t>;

struct ListenOptions {
  // One of these at least. Port 0 picks one.
  std::optional<HostAndPort> plain;
  std::optional<HostAndPort> tls;
  unsigned shards = 1;
};

struct DpdkOptions {
  // For --transport xdp, which has none of the others.
  std::optional<std::string> interface;
  std::string eal_arguments;
  std::optional<std::uint16_t> port;
  unsigned prefix_length = 24;
  std::string gateway;  // empty for none
  unsigned mtu = 1500;
  std::uint16_t vlan = 0;  // 0 for none
  bool capture = false;
};

// One series on /metrics. Series of one name stand together.
struct BackendMetric {
  std::string name;  // a counter if it ends in _total, else a gauge
  std::string help;
  std::vector<std::pair<std::string, std::string>> labels;
  double value = 0;
};

// Outlives its sources. Setting one up throws std::runtime_error with a text that says what to do.
class Backend {
 public:
  virtual ~Backend() = default;

  // For the log, such as "io_uring".
  virtual std::string description() const = 0;
  // With the port that was picked. Nothing for a listener that it does not have.
  virtual std::optional<proto::SocketAddress> address(dataplane::Listener listener) const = 0;
  // Once for each shard, counting from 0, before any of them starts.
  virtual std::unique_ptr<dataplane::Source> make_source(unsigned shard) = 0;
  // Control thread, while the shards run.
  virtual std::vector<BackendMetric> metrics() const { return {}; }
};

enum class KernelTransport : std::uint8_t { kAuto, kUring, kEpoll };

std::unique_ptr<Backend> make_kernel_backend(const ListenOptions& listen, KernelTransport transport,
                                             dataplane::SharedState& shared);

// One that listens nowhere, for the Unix sockets of a shard whose other sources are not the kernel's.
std::unique_ptr<dataplane::Source> make_bare_kernel_source(dataplane::BlockPool& pool);

// These two are defined only when built with MX_HAVE_DPDK. The check throws for flags that no device could serve.
void check_dpdk_options(const ListenOptions& listen, const DpdkOptions& options);
// Leaves the calling thread's CPU affinity as it found it.
std::unique_ptr<Backend> make_dpdk_backend(const ListenOptions& listen, const DpdkOptions& options,
                                           dataplane::SharedState& shared);

}  // namespace mx::control
