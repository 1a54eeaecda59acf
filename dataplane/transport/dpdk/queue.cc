// Moves frames between a TCP stack and a device's queues, in bursts. The stack's thread.
#include "dataplane/transport/dpdk/queue.h"

#include <rte_ethdev.h>
#include <rte_lcore.h>

#include <algorithm>
#include <utility>

namespace mx::dataplane::dpdk {
namespace {

constexpr tcp::Duration kStallLimit = std::chrono::milliseconds(100);
// So the device, and the peer, start on a long flush before it ends.
constexpr std::size_t kTransmitFromPackets = 16;

}  // namespace

// It fails once DPDK's thread numbers run out. Such a thread takes its buffers straight from the pool.
void register_thread() { rte_thread_register(); }

Queue::Queue(const Port& port, unsigned index, Counter& refused, StageClock& clock)
    : port_(port), index_(static_cast<std::uint16_t>(index)), refused_(refused), clock_(clock), builder_(port) {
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
  return {received_.data(), rte_eth_rx_burst(port_.id(), index_, received_.data(), kBurstPackets)};
}

bool Queue::send(const tcp::OutgoingFrame& frame) {
  if (!has_device()) return false;
  const std::span<rte_mbuf*> room = std::span(unsent_).subspan(unsent_count_);
  const std::size_t built = builder_.build(frame, room);
  if (built == 0) return false;
  // The driver adjusts the headers to what its hardware expects.
  const std::size_t ready = frame.needs_checksum && port_.plan().transmit_checksums
                                ? rte_eth_tx_prepare(port_.id(), index_, room.data(), built)
                                : built;
  if (ready < built) {
    rte_pktmbuf_free_bulk(&room[ready], built - ready);
    refused_.add(built - ready);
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
  refused_.add(unsent_count_);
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
