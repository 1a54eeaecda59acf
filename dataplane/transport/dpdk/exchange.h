// Passes packets from the shard that received them to the shards that must see them, and wakes those. Shard threads.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "dataplane/counter.h"
#include "dataplane/mpsc_queue.h"
#include "dataplane/transport/dpdk/queue.h"

struct rte_ring;

namespace mx::dataplane::dpdk {

class Exchange {
 public:
  // Main thread. Throws std::runtime_error.
  explicit Exchange(const Port& port);

  // Hands on what belongs to others. Returns the packets that `shard` must see itself, moved to the front.
  // A packet for a shard that has Port::kHandOverPackets waiting is dropped, as a full NIC ring would drop it.
  std::span<rte_mbuf*> sort(unsigned shard, std::span<rte_mbuf*> packets);
  // Fills `packets` with what others handed to `shard`, and returns that part.
  std::span<rte_mbuf*> collect(unsigned shard, std::span<rte_mbuf*> packets);

  // Sleeps on the shard's queue, unless packets wait here or `wake` was called since the last sleep.
  void sleep(unsigned shard, Queue& queue, tcp::Duration timeout);

  // Any thread.
  void wake(unsigned shard);
  std::uint64_t handed_over(unsigned shard) const { return stations_[shard]->handed_over.get(); }
  std::uint64_t dropped(unsigned shard) const { return stations_[shard]->dropped.get(); }

 private:
  struct Station {
    ~Station();

    rte_ring* ring = nullptr;
    int doorbell = -1;
    // Written by any thread.
    alignas(kCacheLineBytes) std::atomic<bool> sleeping{false};
    std::atomic<bool> woken{false};
    // Written by the station's shard.
    alignas(kCacheLineBytes) Counter handed_over;
    Counter dropped;
    // For each shard, its part of the burst that is being sorted.
    std::vector<std::vector<rte_mbuf*>> outgoing;
  };

  void hand_over(Station& from, unsigned to);

  bool rss_;
  std::vector<std::unique_ptr<Station>> stations_;
};

}  // namespace mx::dataplane::dpdk
