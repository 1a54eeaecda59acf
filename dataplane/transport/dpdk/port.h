// One DPDK port, started with a queue pair for each shard and a pool of packet buffers. Main thread, unless stated.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "dataplane/tcp/types.h"
#include "dataplane/transport/dpdk/plan.h"
#include "dataplane/transport/dpdk/port_keeper.h"

struct rte_mempool;

namespace mx::dataplane::dpdk {

// How a shard learns, while it sleeps, that a packet came.
enum class Wakeup : std::uint8_t {
  kNone,
  // An interrupt, to be enabled before each sleep.
  kInterrupt,
  // The queue is a descriptor, which is readable while packets wait.
  kDescriptor,
};

struct PortStatistics {
  std::uint64_t received_packets = 0;
  std::uint64_t sent_packets = 0;
  std::uint64_t received_bytes = 0;
  std::uint64_t sent_bytes = 0;
  std::uint64_t missed_packets = 0;
  std::uint64_t receive_errors = 0;
  std::uint64_t send_errors = 0;
  std::uint64_t buffer_shortages = 0;
};

class Port {
 public:
  // Packets that may wait for one shard after another shard received them.
  static constexpr unsigned kHandOverPackets = 2048;
  // Buffers that one shard keeps, during a flush, for the payloads that several connections send.
  static constexpr unsigned kSharedPayloadBuffers = 256;

  static Capabilities capabilities(std::uint16_t id);

  // Throws std::runtime_error with a text that says what to do. `report` gets lines for the log, on another thread.
  Port(std::uint16_t id, const PortPlan& plan, const PortKeeper::Report& report = {});
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port();

  // Throws likewise when the link has not come up in this time.
  void await_link(tcp::Duration patience) const;

  // The settings with this port's MAC address, MTU and offloads.
  tcp::Config complete(tcp::Config config) const;
  std::string describe() const;

  // Any thread.
  std::uint16_t id() const { return id_; }
  const PortPlan& plan() const { return plan_; }
  rte_mempool* pool() const { return pool_.get(); }
  int numa_node() const { return numa_node_; }
  const PortKeeper& keeper() const { return *keeper_; }

  // Inside the keeper's gate.
  Wakeup wakeup() const { return wakeup_; }
  // Around a shard's sleep.
  void set_interrupt(std::uint16_t queue, bool enabled) const;

  // One thread at a time. During a reset the link is down and the statistics are 0.
  bool link_is_up() const;
  PortStatistics statistics() const;
  unsigned free_buffers() const;

 private:
  // The keeper's thread. They return the step that failed and why, or nothing.
  std::string start();
  std::string keep_address();
  std::string start(bool interrupts);
  Wakeup find_wakeup() const;

  std::uint16_t id_;
  PortPlan plan_;
  std::string name_;
  // The kernel's interface behind net_af_packet or net_af_xdp, which call the link up whatever that says.
  std::string interface_;
  int numa_node_;
  std::uint8_t rss_key_bytes_ = 0;
  std::unique_ptr<rte_mempool, void (*)(rte_mempool*)> pool_;
  std::atomic<Wakeup> wakeup_ = Wakeup::kNone;
  mutable std::mutex interrupt_mutex_;  // ixgbe, for one, keeps a single mask for all queues
  std::optional<tcp::MacAddress> mac_;
  std::optional<PortKeeper> keeper_;
};

}  // namespace mx::dataplane::dpdk
