#include "dataplane/transport/dpdk/flow_sorter.h"

#include <rte_mbuf.h>

#include <algorithm>
#include <utility>

#include "dataplane/tcp/packet.h"

namespace mx::dataplane::dpdk {
namespace {

// A chain is longer than the MTU. The stack sees its first buffer only, and counts it as malformed.
tcp::IncomingFrame frame_in(const rte_mbuf* packet) {
  // The bit is also in ..._NONE, by which virtio says that the data is sound and the field was never filled in.
  return {{rte_pktmbuf_mtod(packet, const char*), packet->data_len},
          (packet->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_GOOD) != 0};
}

}  // namespace

// A counting sort. A poll has so few packets that searching the keys beats hashing them.
std::span<const std::span<const tcp::IncomingFrame>> FlowSorter::sort(std::span<rte_mbuf* const> packets) {
  keys_.clear();
  places_.clear();
  flows_.clear();
  flow_numbers_.clear();
  for (const rte_mbuf* packet : packets) rte_prefetch0(rte_pktmbuf_mtod(packet, const char*));
  std::size_t number = 0;
  for (const rte_mbuf* packet : packets) {
    const std::uint64_t key = tcp::owner_of(frame_in(packet).bytes).flow.value_or(tcp::Flow{}).key();
    if (keys_.empty() || keys_[number] != key) number = std::ranges::find(keys_, key) - keys_.begin();
    if (number == keys_.size()) {
      keys_.push_back(key);
      places_.push_back(0);
    }
    ++places_[number];
    flow_numbers_.push_back(number);
  }
  if (frames_.size() < packets.size()) frames_.resize(packets.size());
  std::uint32_t next = 0;
  for (std::uint32_t& place : places_) {
    flows_.push_back(std::span(frames_).subspan(next, place));
    const std::uint32_t count = std::exchange(place, next);
    next += count;
  }
  for (std::size_t index = 0; index < packets.size(); ++index) {
    frames_[places_[flow_numbers_[index]]++] = frame_in(packets[index]);
  }
  return flows_;
}

}  // namespace mx::dataplane::dpdk
