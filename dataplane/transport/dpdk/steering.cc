#include "dataplane/transport/dpdk/steering.h"

#include <fmt/core.h>
#include <rte_errno.h>
#include <rte_mbuf.h>
#include <rte_ring.h>
#include <sys/eventfd.h>

#include <stdexcept>

namespace mx::dataplane::dpdk {

Steering::Steering(const Port& port, const ListeningPorts& listening) : rss_(port.plan().rss), listening_(listening) {
  for (unsigned shard = 0; shard < port.plan().queue_pairs; ++shard) {
    PerShard& own = *shards_.emplace_back(std::make_unique<PerShard>());
    own.outgoing.resize(port.plan().queue_pairs);
    own.ring = rte_ring_create(fmt::format("mx_hand_{}_{}", port.id(), shard).c_str(), Port::kHandOverPackets,
                               port.numa_node(), RING_F_SC_DEQ | RING_F_EXACT_SZ);
    if (own.ring == nullptr) {
      throw std::runtime_error(fmt::format("DPDK has no memory for a ring ({}): reserve more hugepages, or raise -m",
                                           rte_strerror(rte_errno)));
    }
    own.wake_event = Descriptor(or_throw(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
  }
}

Steering::PerShard::~PerShard() {
  for (void* packet = nullptr; ring != nullptr && rte_ring_dequeue(ring, &packet) == 0;) {
    rte_pktmbuf_free(static_cast<rte_mbuf*>(packet));
  }
  rte_ring_free(ring);
}

std::span<rte_mbuf*> Steering::sort(unsigned shard, std::span<rte_mbuf*> packets) {
  const auto shards = static_cast<unsigned>(shards_.size());
  if (shards == 1 || packets.empty()) return packets;
  PerShard& own = *shards_[shard];
  std::size_t kept = 0;
  bool any_leaves = false;
  for (rte_mbuf* packet : packets) {
    const tcp::FlowOwner flow = tcp::owner_of({rte_pktmbuf_mtod(packet, const char*), packet->data_len});
    const unsigned owner = owning_shard(flow, shard);
    if (owner != shard) {
      own.outgoing[owner].push_back(packet);
      any_leaves = true;
      continue;
    }
    packets[kept++] = packet;
    for (unsigned other = 0; flow.everyone && other < shards; ++other) {
      if (other == shard) continue;
      rte_pktmbuf_refcnt_update(packet, 1);
      own.outgoing[other].push_back(packet);
      any_leaves = true;
    }
  }
  for (unsigned other = 0; any_leaves && other < shards; ++other) hand_over(own, other);
  return packets.first(kept);
}

unsigned Steering::owning_shard(const tcp::FlowOwner& owner, unsigned receiver) const {
  if (!owner.flow) return receiver;
  const std::uint16_t port = owner.flow->local_port;
  if (port != listening_.plain && port != listening_.tls) return port % shards_.size();
  return rss_ ? receiver : std::uint64_t{owner.flow->hash()} * shards_.size() >> 32U;
}

void Steering::hand_over(PerShard& from, unsigned to) {
  std::vector<rte_mbuf*>& packets = from.outgoing[to];
  if (packets.empty()) return;
  const unsigned taken =
      rte_ring_enqueue_burst(shards_[to]->ring, reinterpret_cast<void**>(packets.data()), packets.size(), nullptr);
  rte_pktmbuf_free_bulk(packets.data() + taken, packets.size() - taken);
  from.handed_over.add(taken);
  from.dropped.add(packets.size() - taken);
  packets.clear();
  wake(to);
}

std::span<rte_mbuf*> Steering::collect(unsigned shard, std::span<rte_mbuf*> packets) {
  if (shards_.size() == 1) return {};
  return packets.first(
      rte_ring_dequeue_burst(shards_[shard]->ring, reinterpret_cast<void**>(packets.data()), packets.size(), nullptr));
}

// Each side sets its own flag and then reads the other's, in sequential consistency, so at least one sees the other:
// either the sleeper stays up, or the waker rings.
tcp::Duration Steering::begin_wait(unsigned shard, tcp::Duration timeout, pollfd& watched) {
  PerShard& own = *shards_[shard];
  own.sleeping.store(true);
  watched = {own.wake_event.get(), POLLIN, 0};
  return own.woken.load() ? tcp::Duration::zero() : timeout;
}

void Steering::end_wait(unsigned shard, const pollfd& watched) {
  PerShard& own = *shards_[shard];
  if (eventfd_t rings = 0; watched.revents != 0) eventfd_read(own.wake_event.get(), &rings);
  own.sleeping.store(false);
  own.woken.exchange(false);  // Not a store: reading the flag makes what the waker wrote before it visible.
}

void Steering::wake(unsigned shard) {
  PerShard& own = *shards_[shard];
  if (!own.woken.exchange(true) && own.sleeping.load()) eventfd_write(own.wake_event.get(), 1);
}

}  // namespace mx::dataplane::dpdk
