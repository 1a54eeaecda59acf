// Moves frames between a TCP stack and a device's queues, in bursts. The stack's thread.
#include "dataplane/transport/dpdk/queue.h"

#include <fmt/core.h>
#include <rte_epoll.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_interrupts.h>
#include <rte_ip.h>
#include <rte_lcore.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "dataplane/tcp/packet.h"

namespace mx::dataplane::dpdk {
namespace {

constexpr tcp::Duration kStallLimit = std::chrono::milliseconds(100);

}  // namespace

// It fails once DPDK's thread numbers run out. Such a thread takes its buffers straight from the pool.
void register_thread() { rte_thread_register(); }

Queue::Queue(const Port& port, unsigned index, Counter& refused)
    : port_(port), index_(static_cast<std::uint16_t>(index)), refused_(refused) {
  if (port.wakeup() == Wakeup::kDescriptor) {
    wakeup_descriptor_ = rte_eth_dev_rx_intr_ctl_q_get_fd(port.id(), index_);
  } else if (port.wakeup() == Wakeup::kInterrupt) {
    wakeup_descriptor_ = epoll_create1(EPOLL_CLOEXEC);
    const int error = rte_eth_dev_rx_intr_ctl_q(port.id(), index_, wakeup_descriptor_, RTE_INTR_EVENT_ADD, nullptr);
    if (error != 0) {
      close(wakeup_descriptor_);
      throw std::runtime_error(fmt::format("DPDK port {} has no interrupt for queue {} ({}): use fewer --threads",
                                           port.id(), index, rte_strerror(-error)));
    }
  }
}

Queue::~Queue() {
  drop_unsent();
  rte_pktmbuf_free_bulk(received_.data(), early_count_);
  if (port_.wakeup() == Wakeup::kInterrupt) {
    rte_eth_dev_rx_intr_ctl_q(port_.id(), index_, wakeup_descriptor_, RTE_INTR_EVENT_DEL, nullptr);
    close(wakeup_descriptor_);
  }
}

std::span<rte_mbuf*> Queue::receive() {
  if (early_count_ > 0) return {received_.data(), std::exchange(early_count_, 0)};
  return {received_.data(), rte_eth_rx_burst(port_.id(), index_, received_.data(), kBurstPackets)};
}

bool Queue::send(const tcp::OutgoingFrame& frame) {
  if (unsent_count_ == unsent_.size()) return false;
  rte_mbuf* packet = copy_to_buffers(frame);
  if (packet == nullptr) return false;
  if (frame.needs_checksum && !request_offloads(packet, frame)) {
    rte_pktmbuf_free(packet);
    refused_.add();
    return true;
  }
  unsent_[unsent_count_++] = packet;
  if (unsent_count_ % kBurstPackets == 0) transmit();
  return true;
}

// One buffer holds any frame within the MTU, so only segmentation offload makes chains.
rte_mbuf* Queue::copy_to_buffers(const tcp::OutgoingFrame& frame) const {
  rte_mbuf* const head = rte_pktmbuf_alloc(port_.pool());
  if (head == nullptr) return nullptr;
  std::memcpy(rte_pktmbuf_mtod(head, char*), frame.headers.data(), frame.headers.size());
  head->data_len = static_cast<std::uint16_t>(frame.headers.size());
  head->pkt_len = static_cast<std::uint32_t>(frame.headers.size() + frame.payload_bytes);
  rte_mbuf* tail = head;
  for (std::string_view piece : frame.payload) {
    while (!piece.empty()) {
      if (rte_pktmbuf_tailroom(tail) == 0) {
        tail = tail->next = rte_pktmbuf_alloc(port_.pool());
        if (tail == nullptr) {
          rte_pktmbuf_free(head);
          return nullptr;
        }
        ++head->nb_segs;
      }
      const std::size_t count = std::min<std::size_t>(piece.size(), rte_pktmbuf_tailroom(tail));
      std::memmove(rte_pktmbuf_mtod_offset(tail, char*, tail->data_len), piece.data(), count);
      tail->data_len += count;
      piece.remove_prefix(count);
    }
  }
  return head;
}

bool Queue::request_offloads(rte_mbuf* packet, const tcp::OutgoingFrame& frame) const {
  packet->l2_len = tcp::kEthernetHeaderBytes;
  packet->l3_len = tcp::kIpHeaderBytes;
  packet->l4_len = frame.headers.size() - tcp::kEthernetHeaderBytes - tcp::kIpHeaderBytes;
  packet->ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_TCP_CKSUM;
  if (frame.segment_bytes != 0) {
    packet->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
    packet->tso_segsz = frame.segment_bytes;
    if (port_.plan().transmit_ip_checksums) {
      packet->ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
      rte_pktmbuf_mtod_offset(packet, rte_ipv4_hdr*, tcp::kEthernetHeaderBytes)->hdr_checksum = 0;
    }
  }
  // The driver adjusts the headers to what its hardware expects.
  return rte_eth_tx_prepare(port_.id(), index_, &packet, 1) == 1;
}

void Queue::transmit() {
  const std::size_t taken = rte_eth_tx_burst(port_.id(), index_, unsent_.data(), unsent_count_);
  if (taken > 0) {
    std::copy(unsent_.begin() + taken, unsent_.begin() + unsent_count_, unsent_.begin());
    unsent_count_ -= taken;
    stalled_since_ = tcp::kNever;
  }
}

void Queue::flush(tcp::Time now) {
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
  if (port_.wakeup() == Wakeup::kInterrupt) {
    // A packet that came before the interrupt was enabled raises none.
    port_.set_interrupt(index_, true);
    early_count_ = receive().size();
  }
  if (early_count_ > 0) return {};
  // A tap that is down reports an error at once, every time.
  if (wakeup_failed_) return std::min<tcp::Duration>(timeout, std::chrono::milliseconds(1));
  watched = {wakeup_descriptor_, POLLIN, 0};
  return timeout;
}

void Queue::end_wait(const pollfd& watched) {
  wakeup_failed_ = (watched.revents & POLLERR) != 0;
  if (port_.wakeup() == Wakeup::kInterrupt) {
    rte_epoll_event event{};
    rte_epoll_wait(wakeup_descriptor_, &event, 1, 0);  // Clears the interrupt.
    port_.set_interrupt(index_, false);
  }
}

}  // namespace mx::dataplane::dpdk
