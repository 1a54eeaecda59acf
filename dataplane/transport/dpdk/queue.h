// One receive and one transmit queue of a port, as the link of one TCP stack. That stack's thread.
#pragma once

#include <poll.h>

#include <array>
#include <span>

#include "dataplane/counter.h"
#include "dataplane/tcp/link.h"
#include "dataplane/transport/dpdk/packet_builder.h"
#include "dataplane/transport/dpdk/port.h"
#include "dataplane/transport/dpdk/stage_clock.h"

struct rte_mbuf;

namespace mx::dataplane::dpdk {

inline constexpr std::size_t kBurstPackets = 32;

// Gives the calling thread its own cache of packet buffers.
void register_thread();

class Queue final : public tcp::Link {
 public:
  // `refused` counts packets that the device would not take.
  Queue(const Port& port, unsigned index, Counter& refused, StageClock& clock);
  ~Queue() override;

  // Up to a burst, which the caller must free. The span is valid until the next call.
  std::span<rte_mbuf*> receive();

  bool send(const tcp::OutgoingFrame& frame) override;
  // After each flush of the stack. Offers the device what `send` took. What it has refused for 100 ms is dropped, and
  // left to TCP.
  void flush(tcp::Time now);
  bool has_unsent() const { return unsent_count_ > 0; }

  // Around a sleep, as a Source has them. `watched` becomes ready when a packet comes, if the port can tell.
  tcp::Duration begin_wait(tcp::Duration timeout, pollfd& watched);
  void end_wait(const pollfd& watched);

 private:
  void transmit();
  void drop_unsent();

  const Port& port_;
  const std::uint16_t index_;
  Counter& refused_;
  StageClock& clock_;
  // Readable when the device has something to say; -1 for none. Ours to close only with interrupts.
  int wakeup_descriptor_ = -1;
  bool wakeup_failed_ = false;

  std::array<rte_mbuf*, kBurstPackets> received_{};
  // How many of them `begin_wait` found, for the next `receive`.
  std::size_t early_count_ = 0;

  PacketBuilder builder_;
  std::array<rte_mbuf*, kBurstPackets + tcp::OutgoingFrame::kMaxSegments> unsent_{};
  std::size_t unsent_count_ = 0;
  tcp::Time stalled_since_ = tcp::kNever;
};

}  // namespace mx::dataplane::dpdk
