// Software flow steering, for devices without RSS and for what every shard must learn. Shard threads.
#include "dataplane/transport/dpdk/exchange.h"

#include <fmt/core.h>
#include <rte_errno.h>
#include <rte_mbuf.h>
#include <rte_ring.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <stdexcept>
#include <system_error>

namespace mx::dataplane::dpdk {

Exchange::Exchange(const Port& port) : rss_(port.plan().rss) {
  for (unsigned shard = 0; shard < port.plan().queue_pairs; ++shard) {
    Station& station = *stations_.emplace_back(std::make_unique<Station>());
    station.outgoing.resize(port.plan().queue_pairs);
    station.ring = rte_ring_create(fmt::format("mx_hand_{}_{}", port.id(), shard).c_str(), Port::kHandOverPackets,
                                   port.numa_node(), RING_F_SC_DEQ | RING_F_EXACT_SZ);
    if (station.ring == nullptr) {
      throw std::runtime_error(fmt::format("DPDK has no memory for a ring ({}): reserve more hugepages, or raise -m",
                                           rte_strerror(rte_errno)));
    }
    station.doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (station.doorbell < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
}

Exchange::Station::~Station() {
  for (void* packet = nullptr; ring != nullptr && rte_ring_dequeue(ring, &packet) == 0;) {
    rte_pktmbuf_free(static_cast<rte_mbuf*>(packet));
  }
  rte_ring_free(ring);
  if (doorbell >= 0) close(doorbell);
}

std::span<rte_mbuf*> Exchange::sort(unsigned shard, std::span<rte_mbuf*> packets) {
  const auto shards = static_cast<unsigned>(stations_.size());
  if (shards == 1 || packets.empty()) return packets;
  Station& station = *stations_[shard];
  std::size_t kept = 0;
  bool any_leaves = false;
  for (rte_mbuf* packet : packets) {
    const tcp::Audience audience = tcp::audience_of({rte_pktmbuf_mtod(packet, const char*), packet->data_len});
    const unsigned owner = audience.flow_hash && !rss_ ? std::uint64_t{*audience.flow_hash} * shards >> 32U : shard;
    if (owner != shard) {
      station.outgoing[owner].push_back(packet);
      any_leaves = true;
      continue;
    }
    packets[kept++] = packet;
    for (unsigned other = 0; audience.everyone && other < shards; ++other) {
      if (other == shard) continue;
      rte_pktmbuf_refcnt_update(packet, 1);
      station.outgoing[other].push_back(packet);
      any_leaves = true;
    }
  }
  for (unsigned other = 0; any_leaves && other < shards; ++other) hand_over(station, other);
  return packets.first(kept);
}

void Exchange::hand_over(Station& from, unsigned to) {
  std::vector<rte_mbuf*>& packets = from.outgoing[to];
  if (packets.empty()) return;
  const unsigned taken =
      rte_ring_enqueue_burst(stations_[to]->ring, reinterpret_cast<void**>(packets.data()), packets.size(), nullptr);
  rte_pktmbuf_free_bulk(packets.data() + taken, packets.size() - taken);
  from.handed_over.add(taken);
  from.dropped.add(packets.size() - taken);
  packets.clear();
  wake(to);
}

std::span<rte_mbuf*> Exchange::collect(unsigned shard, std::span<rte_mbuf*> packets) {
  if (stations_.size() == 1) return {};
  return packets.first(rte_ring_dequeue_burst(stations_[shard]->ring, reinterpret_cast<void**>(packets.data()),
                                              packets.size(), nullptr));
}

// Each side sets its own flag and then reads the other's, in sequential consistency, so at least one sees the other:
// either the sleeper stays up, or the waker rings.
void Exchange::sleep(unsigned shard, Queue& queue, tcp::Duration timeout) {
  Station& station = *stations_[shard];
  station.sleeping.store(true);
  if (!station.woken.load()) queue.sleep(station.doorbell, timeout);
  station.sleeping.store(false);
  station.woken.exchange(false);  // Not a store: reading the flag makes what the waker wrote before it visible.
}

void Exchange::wake(unsigned shard) {
  Station& station = *stations_[shard];
  if (!station.woken.exchange(true) && station.sleeping.load()) eventfd_write(station.doorbell, 1);
}

}  // namespace mx::dataplane::dpdk
