// Turns what a stack sends into packet buffers, with what the device leaves undone. The stack's thread.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>

#include "dataplane/tcp/frame_cutter.h"
#include "dataplane/transport/dpdk/port.h"

struct rte_mbuf;

namespace mx::dataplane::dpdk {

// A payload is copied once, and summed on the way. Where the device sums and takes chains, one that several connections
// send is copied for the first, and the others' headers are chained to the same buffers. A device that does not sum is
// as a rule a driver that copies, and there the atomic reference counts cost more than they save: 1.4 times, on memif.
class PacketBuilder {
 public:
  explicit PacketBuilder(const Port& port) : port_(port) {}
  PacketBuilder(const PacketBuilder&) = delete;
  ~PacketBuilder() { forget_payloads(); }

  // Returns how many of `packets` it filled: none, if they or the pool's buffers are too few.
  std::size_t build(const tcp::OutgoingFrame& frame, std::span<rte_mbuf*> packets);
  // Payloads are known by their address, so this must come before any of them changes.
  void forget_payloads();

 private:
  bool fill(rte_mbuf& packet, const tcp::OutgoingFrame& frame, tcp::FrameCutter& cutter);
  bool append(rte_mbuf& packet, rte_mbuf*& tail, std::string_view bytes, tcp::Checksum* sum) const;
  rte_mbuf* share(std::string_view bytes);
  void request_offloads(rte_mbuf& packet, const tcp::OutgoingFrame& frame, bool segments) const;

  const Port& port_;
  absl::flat_hash_map<const char*, rte_mbuf*> shared_;
  std::size_t shared_buffers_ = 0;
};

}  // namespace mx::dataplane::dpdk
