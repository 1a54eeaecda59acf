// A shard's transport over one queue pair of a DPDK port and a TCP stack of its own. The shard's thread.
#pragma once

#include <memory>
#include <optional>

#include "dataplane/counter.h"
#include "dataplane/tcp/counters.h"
#include "dataplane/transport/dpdk/exchange.h"
#include "dataplane/transport/transport.h"

namespace mx::dataplane::dpdk {

// Written by the shard's thread, read by any.
struct alignas(kCacheLineBytes) ShardCounters {
  tcp::Counters tcp;
  Counter refused_by_device;
  Counter connections;
  Counter buffered_bytes;
};

struct ListeningPorts {
  std::uint16_t plain = 0;
  std::optional<std::uint16_t> tls;
};

// Main thread. What it refers to must outlive it. `config` holds the addresses, and the port supplies the rest.
std::unique_ptr<Transport> make_transport(const Port& port, Exchange& exchange, unsigned shard, tcp::Config config,
                                          const ListeningPorts& listening, ShardCounters& counters);

}  // namespace mx::dataplane::dpdk
