// Puts the packets of one poll in the order of their flows. Shard thread.
#pragma once

#include <span>
#include <vector>

#include "dataplane/tcp/link.h"

struct rte_mbuf;

namespace mx::dataplane::dpdk {

class FlowSorter {
 public:
  // Each flow's frames as they came, and the flows as their first frames came. All that is not TCP counts as one flow.
  // Valid until the next call, and while the packets are.
  std::span<const std::span<const tcp::IncomingFrame>> sort(std::span<rte_mbuf* const> packets);

 private:
  // By flow.
  std::vector<std::uint64_t> keys_;
  std::vector<std::uint32_t> places_;
  std::vector<std::span<const tcp::IncomingFrame>> flows_;
  // By packet.
  std::vector<std::uint32_t> flow_numbers_;
  std::vector<tcp::IncomingFrame> frames_;
};

}  // namespace mx::dataplane::dpdk
