// The generator on the main thread, and the forwarder on one of its own.
#include "bench/memif_forwarder.h"

#include <fmt/core.h>
#include <pthread.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "bench/runs.h"
#include "dataplane/transport/dpdk/eal.h"
#include "dataplane/transport/dpdk/queue.h"
#include "dataplane/transport/dpdk/threads.h"

namespace mxbench {
namespace {

using mx::dataplane::dpdk::kBurstPackets;
using mx::dataplane::dpdk::Port;

// As TCP with timestamps has them at an MTU of 1,500.
constexpr std::size_t kPacketHeaderBytes = 66;
constexpr std::size_t kPacketPayloadBytes = 1448;

struct MemifPair {
  static mx::dataplane::dpdk::PortPlan plan_of(std::uint16_t id) {
    return plan_port(Port::capabilities(id), 1, RTE_ETHER_MTU);
  }

  mx::dataplane::dpdk::Eal eal{fmt::format(
      "--no-huge -m 256 --no-pci --no-shconf --no-telemetry --vdev net_memif0,role=server,socket=mxbench{0} "
      "--vdev net_memif1,role=client,socket=mxbench{0}",
      getpid())};
  Port server{0, plan_of(0)};
  Port client{1, plan_of(1)};
};

void transmit_all(const Port& port, std::span<rte_mbuf*> packets) {
  while (!packets.empty()) packets = packets.subspan(rte_eth_tx_burst(port.id(), 0, packets.data(), packets.size()));
}

// It reads no byte of a packet. Its busy time is counted as a shard's is: the turns that found work.
void forward_packets(const std::stop_token& stop, const Port& port, std::atomic<Clock::duration>& busy) {
  mx::dataplane::dpdk::register_thread();
  std::array<rte_mbuf*, kBurstPackets> packets{};
  while (!stop.stop_requested()) {
    const Clock::time_point start = Clock::now();
    const std::size_t count = rte_eth_rx_burst(port.id(), 0, packets.data(), packets.size());
    if (count == 0) continue;
    transmit_all(port, std::span(packets).first(count));
    busy.store(busy.load(std::memory_order_relaxed) + (Clock::now() - start), std::memory_order_relaxed);
  }
}

// Numbers its packets, and checks that each comes back in its turn.
class PacketGenerator {
 public:
  PacketGenerator(const Port& port, const ForwarderPlan& plan, const Workload& workload)
      : port_(port), plan_(plan), message_bytes_(workload.payload_bytes), patience_(workload.patience) {}

  void run(Seconds duration, Result& result) {
    // As much in flight as a stream has, which is less than a ring holds.
    constexpr std::uint64_t kWindowPackets = (512 << 10) / kPacketPayloadBytes;
    const std::uint64_t first = sent_;
    const Clock::time_point start = Clock::now();
    Clock::time_point now = start;
    do {
      if (plan_.round_trips) {
        for (int pass = 0; pass < 2; ++pass) {
          send(1, message_bytes_);
          await(0);
        }
        result.latency_ns.add(to_nanoseconds(Clock::now() - now));
      } else {
        send(kBurstPackets, kPacketPayloadBytes);
        await(kWindowPackets - kBurstPackets);
      }
      now = Clock::now();
    } while (now - start < duration);
    await(0);
    result.elapsed = Clock::now() - start;
    const std::uint64_t packets = sent_ - first;
    result.deliveries = plan_.round_trips ? packets : packets * kPacketPayloadBytes / message_bytes_;
    result.messages = result.deliveries / (plan_.round_trips ? 2 : 1);
  }

 private:
  void send(std::size_t count, std::size_t payload_bytes) {
    if (rte_pktmbuf_alloc_bulk(port_.pool(), packets_.data(), count) != 0)
      throw std::runtime_error("no packet buffers");
    for (rte_mbuf* packet : std::span(packets_).first(count)) {
      std::memcpy(rte_pktmbuf_append(packet, kPacketHeaderBytes + payload_bytes), &sent_, sizeof sent_);
      ++sent_;
    }
    transmit_all(port_, std::span(packets_).first(count));
  }

  void await(std::uint64_t may_remain) {
    const Clock::time_point start = Clock::now();
    while (sent_ - received_ > may_remain) {
      const std::size_t count = rte_eth_rx_burst(port_.id(), 0, packets_.data(), packets_.size());
      if (count == 0 && Clock::now() - start > patience_) throw std::runtime_error("lost: a packet did not come back");
      for (const rte_mbuf* packet : std::span(packets_).first(count)) {
        if (std::memcmp(rte_pktmbuf_mtod(packet, const char*), &received_, sizeof received_) != 0) {
          throw std::runtime_error("a packet came back out of its turn");
        }
        ++received_;
      }
      rte_pktmbuf_free_bulk(packets_.data(), count);
    }
  }

  const Port& port_;
  const ForwarderPlan plan_;
  const std::size_t message_bytes_;
  const Seconds patience_;
  std::array<rte_mbuf*, kBurstPackets> packets_{};
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

}  // namespace

Result run_memif_forwarder(const ForwarderPlan& plan, const Workload& workload) {
  // Never closed: the driver's own thread takes one end's leaving apart while the other end is closed, and can crash.
  const auto& [eal, server, client] = *new MemifPair;
  for (const Port* port : {&server, &client}) port->await_link(std::chrono::seconds(10));

  alignas(RTE_CACHE_LINE_SIZE) std::atomic<Clock::duration> busy{};
  std::jthread forwarder(forward_packets, std::cref(server), std::ref(busy));
  cpu_set_t cpus{};
  CPU_SET(plan.forwarder_cpu, &cpus);
  if (pthread_setaffinity_np(forwarder.native_handle(), sizeof cpus, &cpus) != 0) {
    throw std::runtime_error(fmt::format("--cpu {} is not one that this process may use", plan.forwarder_cpu));
  }
  alignas(RTE_CACHE_LINE_SIZE) PacketGenerator generator(client, plan, workload);
  Result discarded;
  generator.run(workload.warmup, discarded);
  const Clock::duration busy_at_start = busy;
  Result result;
  generator.run(workload.duration, result);
  result.broker_busy = busy.load() - busy_at_start;
  return result;
}

}  // namespace mxbench
