// One receive and one transmit queue of a port, as the link of one TCP stack. That stack's thread.
#pragma once

#include <poll.h>

#include <array>
#include <optional>
#include <span>

#include "dataplane/counter.h"
#include "dataplane/tcp/link.h"
#include "dataplane/transport/dpdk/packet_builder.h"
#include "dataplane/transport/dpdk/port.h"
#include "dataplane/transport/dpdk/queue_wakeup.h"
#include "dataplane/transport/dpdk/stage_clock.h"

struct rte_mbuf;

namespace mx::dataplane::dpdk {

inline constexpr std::size_t kBurstPackets = 32;

struct QueueCounters {
  // Packets that the device would not take, and those that came outside the port's VLAN.
  Counter refused;
  Counter other_vlan;
};

class Queue final : public tcp::Link {
 public:
  Queue(const Port& port, unsigned index, QueueCounters& counters, StageClock& clock);
  ~Queue() override;

  // Once a poll. It lets go of a device that is to be reset, and until that is over receives nothing and has no room.
  void attend() {
    if (has_device() != port_.keeper().gate().is_open()) [[unlikely]] {
      has_device() ? leave_device() : take_device();
    }
  }
  bool has_device() const { return wakeup_.has_value(); }

  // Up to a burst, which the caller must free. The span is valid until the next call.
  std::span<rte_mbuf*> receive();

  bool send(const tcp::OutgoingFrame& frame) override;
  // After each flush of the stack. Offers the device what `send` took. What it has refused for 100 ms is dropped, and
  // left to TCP.
  void flush(tcp::Time now);
  bool has_unsent() const { return unsent_count_ > 0; }

  // Around a sleep, as a Source has them. `watched` becomes ready when a packet comes, if the port can tell.
  bool wakes_reliably() const { return has_device() && wakeup_->is_reliable(); }
  tcp::Duration begin_wait(tcp::Duration timeout, pollfd& watched);
  void end_wait(const pollfd& watched);

 private:
  void take_device();
  void leave_device();
  std::size_t keep_own_vlan(std::span<rte_mbuf*> packets);
  void transmit();
  void drop_unsent();

  const Port& port_;
  const std::uint16_t index_;
  QueueCounters& counters_;
  StageClock& clock_;
  std::optional<QueueWakeup> wakeup_;

  std::array<rte_mbuf*, kBurstPackets> received_{};
  // How many of them were found around a sleep, for the next `receive`.
  std::size_t early_count_ = 0;

  PacketBuilder builder_;
  std::array<rte_mbuf*, kBurstPackets + tcp::OutgoingFrame::kMaxSegments> unsent_{};
  std::size_t unsent_count_ = 0;
  tcp::Time stalled_since_ = tcp::kNever;
};

}  // namespace mx::dataplane::dpdk
