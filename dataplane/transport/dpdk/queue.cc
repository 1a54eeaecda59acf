// Moves frames between a TCP stack and a device's queues, in bursts. The stack's thread.
#include "dataplane/transport/dpdk/queue.h"

#include <rte_ethdev.h>

#include <algorithm>
#include <utility>

namespace mx::dataplane::dpdk {
namespace {

constexpr tcp::Duration kStallLimit = std::chrono::milliseconds(100);
// So the device, and the peer, start on a long flush before it ends.
constexpr std::size_t kTransmitFromPackets = 16;

}  // namespace

Queue::Queue(const Port& port, unsigned index, QueueCounters& counters, StageClock& clock)
    : port_(port), index_(static_cast<std::uint16_t>(index)), counters_(counters), clock_(clock), builder_(port) {
  take_device();
}

Queue::~Queue() {
  rte_pktmbuf_free_bulk(received_.data(), early_count_);
  if (has_device()) leave_device();
}

void Queue::take_device() {
  if (port_.keeper().gate().try_enter()) wakeup_.emplace(port_, index_);
}

void Queue::leave_device() {
  drop_unsent();
  wakeup_.reset();
  port_.keeper().gate().leave();
}

std::span<rte_mbuf*> Queue::receive() {
  if (early_count_ > 0) return {received_.data(), std::exchange(early_count_, 0)};
  if (!has_device()) return {};
  const StageClock::Scope scope(clock_, Stage::kDeviceReceive);
  // Finding nothing lets the shard sleep, so it looks behind other VLANs' packets, as far as a ring reaches.
  constexpr int kMostBursts = 32;
  for (int burst = 1;; ++burst) {
    const std::span packets(received_.data(), rte_eth_rx_burst(port_.id(), index_, received_.data(), kBurstPackets));
    const std::size_t kept = port_.plan().vlan == 0 ? packets.size() : keep_own_vlan(packets);
    if (kept > 0 || packets.empty() || burst == kMostBursts) return packets.first(kept);
  }
}

// Takes their tags off, moves them to the front and returns their number.
std::size_t Queue::keep_own_vlan(std::span<rte_mbuf*> packets) {
  constexpr std::uint16_t kIdentifierBits = 0xfff;
  std::size_t kept = 0;
  for (rte_mbuf* packet : packets) {
    const bool was_tagged = (packet->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0 ||
                            (packet->data_len >= RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN && rte_vlan_strip(packet) == 0);
    if (was_tagged && (packet->vlan_tci & kIdentifierBits) == port_.plan().vlan) {
      packets[kept++] = packet;
    } else {
      rte_pktmbuf_free(packet);
      counters_.other_vlan.add();
    }
  }
  return kept;
}

bool Queue::send(const tcp::OutgoingFrame& frame) {
  if (!has_device()) return false;
  const std::span<rte_mbuf*> room = std::span(unsent_).subspan(unsent_count_);
  const std::size_t built = builder_.build(frame, room);
  if (built == 0) return false;
  for (std::size_t index = 0; port_.plan().vlan != 0 && index < built; ++index) {
    room[index]->vlan_tci = port_.plan().vlan;
    rte_vlan_insert(&room[index]);  // It cannot fail on a fresh buffer, which has headroom.
  }
  // The driver adjusts the headers to what its hardware expects.
  const std::size_t ready = frame.needs_checksum && port_.plan().transmit_checksums
                                ? rte_eth_tx_prepare(port_.id(), index_, room.data(), built)
                                : built;
  if (ready < built) {
    rte_pktmbuf_free_bulk(&room[ready], built - ready);
    counters_.refused.add(built - ready);
  }
  unsent_count_ += ready;
  if (unsent_count_ >= kTransmitFromPackets) transmit();
  return true;
}

void Queue::transmit() {
  const StageClock::Scope scope(clock_, Stage::kDeviceTransmit);
  const std::size_t taken = rte_eth_tx_burst(port_.id(), index_, unsent_.data(), unsent_count_);
  if (taken > 0) {
    std::copy(unsent_.begin() + taken, unsent_.begin() + unsent_count_, unsent_.begin());
    unsent_count_ -= taken;
    stalled_since_ = tcp::kNever;
  }
}

void Queue::flush(tcp::Time now) {
  builder_.forget_payloads();
  if (unsent_count_ == 0) return;
  transmit();
  if (unsent_count_ == 0) return;
  stalled_since_ = std::min(stalled_since_, now);
  if (now - stalled_since_ >= kStallLimit) drop_unsent();
}

void Queue::drop_unsent() {
  counters_.refused.add(unsent_count_);
  rte_pktmbuf_free_bulk(unsent_.data(), std::exchange(unsent_count_, 0));
  stalled_since_ = tcp::kNever;
}

tcp::Duration Queue::begin_wait(tcp::Duration timeout, pollfd& watched) {
  if (!has_device()) return timeout;
  wakeup_->arm();
  // A packet that came before the interrupt was enabled raises none.
  if (wakeup_->is_interrupt()) early_count_ = receive().size();
  if (early_count_ > 0) return {};
  watched = wakeup_->watched();
  return timeout;
}

void Queue::end_wait(const pollfd& watched) {
  if (!has_device()) return;
  const bool looks = wakeup_->is_interrupt() && early_count_ == 0;
  if (looks) early_count_ = receive().size();
  wakeup_->disarm(watched, looks && early_count_ > 0);
}

}  // namespace mx::dataplane::dpdk
