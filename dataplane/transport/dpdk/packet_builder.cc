#include "dataplane/transport/dpdk/packet_builder.h"

#include <rte_ip.h>
#include <rte_mbuf.h>

#include <cstring>

#include "dataplane/tcp/packet.h"

namespace mx::dataplane::dpdk {
namespace {

using Offload = tcp::FrameCutter::Offload;

// Less is copied, which costs no second descriptor.
constexpr std::size_t kMinSharedBytes = 1024;
// Intel's devices drop a request to cut smaller segments.
constexpr std::size_t kMinDeviceSegmentBytes = 256;

Offload offload_for(const PortPlan& plan, const tcp::OutgoingFrame& frame) {
  if (!frame.needs_checksum || !plan.transmit_checksums) return Offload::kNone;
  const bool segments = plan.segmentation_bytes > 0 && frame.segment_bytes >= kMinDeviceSegmentBytes;
  return segments ? Offload::kSegmentation : Offload::kChecksum;
}

}  // namespace

std::size_t PacketBuilder::build(const tcp::OutgoingFrame& frame, std::span<rte_mbuf*> packets) {
  const Offload offload = offload_for(port_.plan(), frame);
  tcp::FrameCutter cutter(frame, offload);
  const std::size_t count = cutter.frames();
  if (count > packets.size() || rte_pktmbuf_alloc_bulk(port_.pool(), packets.data(), count) != 0) return 0;
  for (rte_mbuf* packet : packets.first(count)) {
    if (!fill(*packet, frame, cutter)) {
      rte_pktmbuf_free_bulk(packets.data(), count);
      return 0;
    }
    if (offload != Offload::kNone) request_offloads(*packet, frame, offload == Offload::kSegmentation);
  }
  return count;
}

bool PacketBuilder::fill(rte_mbuf& packet, const tcp::OutgoingFrame& frame, tcp::FrameCutter& cutter) {
  const PortPlan& plan = port_.plan();
  packet.pkt_len = packet.data_len = static_cast<std::uint16_t>(frame.headers.size());
  rte_mbuf* tail = &packet;
  tcp::Checksum sum;
  for (cutter.begin(); cutter.payload_left() > 0;) {
    std::string_view piece = cutter.take_piece();
    // A buffer has one `next`, so only the end of a chain can be in several.
    const bool may_share = frame.is_shared && plan.transmit_checksums && cutter.payload_left() == 0 &&
                           piece.size() >= kMinSharedBytes &&
                           packet.nb_segs + (piece.size() - 1) / plan.buffer_bytes < plan.max_chain;
    // Drivers that sum in software, as net_tap does, get a chain wrong behind a buffer of odd length.
    if (may_share && packet.pkt_len % 2 == 1) {
      if (!append(packet, tail, piece.substr(0, 1), nullptr)) return false;
      piece.remove_prefix(1);
    }
    if (rte_mbuf* const shared = may_share ? share(piece) : nullptr) {
      rte_pktmbuf_refcnt_update(shared, 1);
      tail->next = shared;
      packet.nb_segs += shared->nb_segs;
      packet.pkt_len += piece.size();
    } else if (!append(packet, tail, piece, cutter.sums() ? &sum : nullptr)) {
      return false;
    }
  }
  cutter.write_headers(rte_pktmbuf_mtod(&packet, char*), sum);
  return true;
}

// One buffer holds any frame within the MTU, so only what the device is to cut goes on into another.
bool PacketBuilder::append(rte_mbuf& packet, rte_mbuf*& tail, std::string_view bytes, tcp::Checksum* sum) const {
  while (!bytes.empty()) {
    if (rte_pktmbuf_tailroom(tail) == 0) {
      tail = tail->next = rte_pktmbuf_alloc(port_.pool());
      if (tail == nullptr) return false;
      ++packet.nb_segs;
    }
    const std::string_view part = bytes.substr(0, rte_pktmbuf_tailroom(tail));
    char* const to = rte_pktmbuf_mtod_offset(tail, char*, tail->data_len);
    if (sum != nullptr) {
      sum->add_copying(part, to);
    } else {
      std::memmove(to, part.data(), part.size());  // GCC would inline a memcpy as a slow `rep movsq`
    }
    tail->data_len += part.size();
    packet.pkt_len += part.size();
    bytes.remove_prefix(part.size());
  }
  return true;
}

rte_mbuf* PacketBuilder::share(std::string_view bytes) {
  if (const auto found = shared_.find(bytes.data()); found != shared_.end()) {
    return found->second->pkt_len == bytes.size() ? found->second : nullptr;
  }
  if (shared_buffers_ >= Port::kSharedPayloadBuffers) return nullptr;
  rte_mbuf* const payload = rte_pktmbuf_alloc(port_.pool());
  rte_mbuf* tail = payload;
  if (payload == nullptr || !append(*payload, tail, bytes, nullptr)) {
    rte_pktmbuf_free(payload);
    return nullptr;
  }
  shared_buffers_ += payload->nb_segs;
  return shared_[bytes.data()] = payload;
}

void PacketBuilder::forget_payloads() {
  if (shared_.empty()) return;
  for (const auto& [address, payload] : shared_) rte_pktmbuf_free(payload);
  shared_.erase(shared_.begin(), shared_.end());  // clear() would free the table
  shared_buffers_ = 0;
}

void PacketBuilder::request_offloads(rte_mbuf& packet, const tcp::OutgoingFrame& frame, bool segments) const {
  packet.l2_len = tcp::kEthernetHeaderBytes;
  packet.l3_len = tcp::kIpHeaderBytes;
  packet.l4_len = frame.headers.size() - tcp::kEthernetHeaderBytes - tcp::kIpHeaderBytes;
  packet.ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_TCP_CKSUM;
  if (!segments) return;
  packet.ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
  packet.tso_segsz = frame.segment_bytes;
  if (port_.plan().transmit_ip_checksums) {
    packet.ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
    rte_pktmbuf_mtod_offset(&packet, rte_ipv4_hdr*, tcp::kEthernetHeaderBytes)->hdr_checksum = 0;
  }
}

}  // namespace mx::dataplane::dpdk
