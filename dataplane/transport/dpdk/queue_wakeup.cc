#include "dataplane/transport/dpdk/queue_wakeup.h"

#include <rte_epoll.h>
#include <rte_ethdev.h>
#include <rte_interrupts.h>
#include <sys/epoll.h>

namespace mx::dataplane::dpdk {

QueueWakeup::QueueWakeup(const Port& port, std::uint16_t queue) : port_(port), queue_(queue), kind_(port.wakeup()) {
  if (kind_ == Wakeup::kDescriptor) {
    descriptor_ = rte_eth_dev_rx_intr_ctl_q_get_fd(port.id(), queue_);
    is_reliable_ = true;
  } else if (kind_ == Wakeup::kInterrupt) {
    interrupts_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
    if (interrupts_.get() >= 0 &&
        rte_eth_dev_rx_intr_ctl_q(port.id(), queue_, interrupts_.get(), RTE_INTR_EVENT_ADD, nullptr) == 0) {
      descriptor_ = interrupts_.get();
    } else {
      kind_ = Wakeup::kNone;
    }
  }
}

QueueWakeup::~QueueWakeup() {
  if (is_interrupt()) rte_eth_dev_rx_intr_ctl_q(port_.id(), queue_, descriptor_, RTE_INTR_EVENT_DEL, nullptr);
}

void QueueWakeup::arm() const {
  if (is_interrupt()) port_.set_interrupt(queue_, true);
}

// A tap that is down reports an error at once, every time, so it is left out of every other sleep.
pollfd QueueWakeup::watched() const { return {is_interrupt() || is_reliable_ ? descriptor_ : -1, POLLIN, 0}; }

void QueueWakeup::disarm(const pollfd& watched, bool packet_came) {
  if (kind_ == Wakeup::kDescriptor) is_reliable_ = (watched.revents & POLLERR) == 0;
  if (!is_interrupt()) return;
  rte_epoll_event event{};
  const bool was_raised = rte_epoll_wait(descriptor_, &event, 1, 0) > 0;  // Clears the interrupt.
  port_.set_interrupt(queue_, false);
  if (packet_came) is_reliable_ = was_raised;
}

}  // namespace mx::dataplane::dpdk
