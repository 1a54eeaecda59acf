// A shard's transport over one queue pair of a DPDK port and a TCP stack of its own. The shard's thread.
#pragma once

#include <memory>

#include "dataplane/counter.h"
#include "dataplane/memory/budget.h"
#include "dataplane/tcp/counters.h"
#include "dataplane/transport/dpdk/stage_clock.h"
#include "dataplane/transport/dpdk/steering.h"
#include "dataplane/transport/source.h"

namespace mx::dataplane::dpdk {

// Written by the shard's thread, read by any.
struct alignas(kCacheLineBytes) ShardCounters {
  tcp::Counters tcp;
  StageCounters stages;
  QueueCounters queue;
  Counter naps;  // 1 or 0
  Counter connections;
  Counter buffered_bytes;
};

// Main thread. What it refers to must outlive it. `config` holds the addresses, and the port supplies the rest. The
// stack's buffers and connections count against `memory`. `pool` is the shard's.
std::unique_ptr<Source> make_transport(const Port& port, Steering& steering, unsigned shard, tcp::Config config,
                                       BlockPool& pool, Budget& memory, ShardCounters& counters);

}  // namespace mx::dataplane::dpdk
