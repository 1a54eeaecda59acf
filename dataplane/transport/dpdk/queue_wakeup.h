// How a sleeping shard learns that its receive queue has a packet. That shard's thread.
#pragma once

#include <poll.h>

#include "dataplane/transport/dpdk/port.h"
#include "proto/descriptor.h"

namespace mx::dataplane::dpdk {

// A driver may set interrupts up without an error and then raise none, as e1000 does where MSI-X fails. So they are
// relied on only after one has come, and no longer once a packet has come without.
class QueueWakeup {
 public:
  QueueWakeup(const Port& port, std::uint16_t queue);
  QueueWakeup(const QueueWakeup&) = delete;
  ~QueueWakeup();

  // Whether a shard may sleep for longer than it would let a packet wait.
  bool is_reliable() const { return is_reliable_; }
  // Then the queue must be looked at after `arm`, and again before `disarm`.
  bool is_interrupt() const { return kind_ == Wakeup::kInterrupt; }

  void arm() const;
  // Becomes ready when a packet comes, if the port can tell.
  pollfd watched() const;
  // `packet_came` is about the time since the queue was found empty, after `arm`.
  void disarm(const pollfd& watched, bool packet_came);

 private:
  const Port& port_;
  const std::uint16_t queue_;
  Wakeup kind_;
  Descriptor interrupts_;
  int descriptor_ = -1;
  bool is_reliable_ = false;
};

}  // namespace mx::dataplane::dpdk
