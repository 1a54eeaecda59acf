// Software flow steering: passes packets from the shard that received them to the shards that must see them, and wakes
// those. Shard threads.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "dataplane/counter.h"
#include "dataplane/mpsc_queue.h"
#include "dataplane/tcp/packet.h"
#include "dataplane/transport/dpdk/queue.h"
#include "proto/descriptor.h"

struct rte_ring;

namespace mx::dataplane::dpdk {

struct ListeningPorts {
  std::optional<std::uint16_t> plain;
  std::optional<std::uint16_t> tls;
};

// A flow to a listening port belongs to the shard that RSS, or else its hash, picks. Any other was opened by the shard
// whose number its local port leaves, divided by the number of shards.
class Steering {
 public:
  // Main thread. Throws std::runtime_error.
  Steering(const Port& port, const ListeningPorts& listening);

  const ListeningPorts& listening() const { return listening_; }

  // Hands on what belongs to others. Returns the packets that `shard` must see itself, moved to the front.
  // A packet for a shard that has Port::kHandOverPackets waiting is dropped, as a full NIC ring would drop it.
  std::span<rte_mbuf*> sort(unsigned shard, std::span<rte_mbuf*> packets);
  // Fills `packets` with what others handed to `shard`, and returns that part.
  std::span<rte_mbuf*> collect(unsigned shard, std::span<rte_mbuf*> packets);

  // Around a sleep, as a Source has them. `watched` becomes ready when packets come here or `wake` is called.
  tcp::Duration begin_wait(unsigned shard, tcp::Duration timeout, pollfd& watched);
  void end_wait(unsigned shard, const pollfd& watched);

  // Any thread.
  void wake(unsigned shard);
  std::uint64_t handed_over(unsigned shard) const { return shards_[shard]->handed_over.get(); }
  std::uint64_t dropped(unsigned shard) const { return shards_[shard]->dropped.get(); }

 private:
  struct PerShard {
    ~PerShard();

    rte_ring* ring = nullptr;
    Descriptor wake_event;
    // Written by any thread.
    alignas(kCacheLineBytes) std::atomic<bool> sleeping{false};
    std::atomic<bool> woken{false};
    // Written by its own shard.
    alignas(kCacheLineBytes) Counter handed_over;
    Counter dropped;
    // For each shard, its part of the burst that is being sorted.
    std::vector<std::vector<rte_mbuf*>> outgoing;
  };

  unsigned owning_shard(const tcp::FlowOwner& owner, unsigned receiver) const;
  void hand_over(PerShard& from, unsigned to);

  const bool rss_;
  const ListeningPorts listening_;
  std::vector<std::unique_ptr<PerShard>> shards_;
};

}  // namespace mx::dataplane::dpdk
