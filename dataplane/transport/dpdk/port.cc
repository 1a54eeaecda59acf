// Configures and starts a port, on its keeper's thread, and tells how it is.
#include "dataplane/transport/dpdk/port.h"

#include <fmt/format.h>
#include <net/if.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_log.h>
#include <rte_random.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <set>
#include <stdexcept>
#include <thread>

#include "dataplane/transport/dpdk/bond.h"
#include "proto/descriptor.h"
#include "proto/text.h"

namespace mx::dataplane::dpdk {
namespace {

constexpr std::uint16_t kReceiveDescriptors = 1024;
constexpr unsigned kPoolCacheBuffers = 256;
// Beside the transmit ring's: the receive ring, the hand-over, shared payloads, a thread's cache and its bursts.
constexpr unsigned kBuffersPerShard = kReceiveDescriptors + Port::kHandOverPackets + Port::kSharedPayloadBuffers + 768;
// What is cut in software at a time: with its copy it fits the first-level cache.
constexpr std::uint32_t kSoftwareSegmentationBytes = 24 * 1024;

rte_eth_dev_info device_info(std::uint16_t id) {
  rte_eth_dev_info info{};
  if (const int error = rte_eth_dev_info_get(id, &info); error != 0) {
    throw std::runtime_error(fmt::format("DPDK port {} does not describe itself: {}", id, rte_strerror(-error)));
  }
  return info;
}

// Left to itself iavf draws another at each start, and after a reset most flows would reach a shard that does not know
// them.
std::uint8_t* lasting_rss_key() {
  static std::array<std::uint8_t, UINT8_MAX> key = [] {
    std::array<std::uint8_t, UINT8_MAX> drawn{};
    std::ranges::generate(drawn, rte_rand);
    return drawn;
  }();
  return key.data();
}

rte_eth_conf device_configuration(const PortPlan& plan, bool interrupts, std::uint8_t rss_key_bytes) {
  rte_eth_conf conf{};
  conf.rxmode.mtu = plan.mtu;
  conf.intr_conf.rxq = interrupts ? 1 : 0;
  if (plan.rss) {
    conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    conf.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_NONFRAG_IPV4_TCP;
    conf.rx_adv_conf.rss_conf.rss_key = rss_key_bytes != 0 ? lasting_rss_key() : nullptr;
    conf.rx_adv_conf.rss_conf.rss_key_len = rss_key_bytes;
  }
  if (plan.vlan_filter) conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
  if (plan.receive_checksums) conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_TCP_CKSUM;
  if (plan.transmit_checksums) conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
  if (plan.transmit_ip_checksums) conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
  if (plan.segmentation_bytes > 0) conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_TCP_TSO;
  if (plan.max_chain > 1) conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
  return conf;
}

rte_mempool* create_pool(const std::string& name, unsigned buffers, const PortPlan& plan, int numa_node) {
  const auto room_bytes = static_cast<std::uint16_t>(RTE_PKTMBUF_HEADROOM + plan.buffer_bytes);
  if (!plan.dense_pool)
    return rte_pktmbuf_pool_create(name.c_str(), buffers, kPoolCacheBuffers, 0, room_bytes, numa_node);
  return rte_mempool_create(name.c_str(), buffers, sizeof(rte_mbuf) + room_bytes, kPoolCacheBuffers,
                            sizeof(rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, nullptr, rte_pktmbuf_init, nullptr,
                            numa_node, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
}

unsigned interface_flags(const std::string& name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  const Descriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const bool known = ioctl(probe.get(), SIOCGIFFLAGS, &request) == 0;
  return known ? static_cast<std::uint16_t>(request.ifr_flags) : 0;
}

}  // namespace

Capabilities Port::capabilities(std::uint16_t id) {
  Capabilities device;
  if (is_bond(id)) device.members = assemble_bond(id);
  const rte_eth_dev_info info = device_info(id);
  device.driver = device_info(device.members.empty() ? id : device.members.front()).driver_name;
  device.queue_pairs = std::min(info.max_rx_queues, info.max_tx_queues);
  // As rte_eth_dev_configure() reckons: a driver that states both knows its overhead, which on gve has no CRC.
  const bool states_both = info.max_mtu != UINT16_MAX && info.max_rx_pktlen > info.max_mtu;
  device.max_mtu = states_both
                       ? info.max_mtu
                       : std::min<unsigned>(info.max_mtu, info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
  device.hashes_tcp_flows = (info.flow_type_rss_offloads & RTE_ETH_RSS_NONFRAG_IPV4_TCP) != 0;
  device.redirection_table_size = info.reta_size;
  device.filters_vlans = (info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) != 0;
  device.verifies_tcp_checksums = (info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_TCP_CKSUM) != 0;
  device.computes_ip_checksums = (info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM) != 0;
  device.computes_tcp_checksums = (info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_TCP_CKSUM) != 0;
  device.segments_tcp = (info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_TCP_TSO) != 0;
  if ((info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) != 0) {
    // Drivers that state no limit leave 0.
    device.max_chain = info.tx_desc_lim.nb_seg_max == 0 ? UINT16_MAX : info.tx_desc_lim.nb_seg_max;
  }
  return device;
}

Port::Port(std::uint16_t id, const PortPlan& plan, const PortKeeper::Report& report)
    : id_(id), plan_(plan), numa_node_(rte_eth_dev_socket_id(id)), pool_(nullptr, rte_mempool_free) {
  const rte_eth_dev_info info = device_info(id);
  std::array<char, RTE_ETH_NAME_MAX_LEN> name{};
  rte_eth_dev_get_name_by_port(id, name.data());
  name_ = fmt::format("DPDK port {} ({})", id, proto::printable(name.data()));
  rss_key_bytes_ = info.hash_key_size;
  const std::string_view driver = info.driver_name;
  if ((driver == "net_af_packet" || driver == "net_af_xdp") && if_indextoname(info.if_index, name.data()) != nullptr) {
    interface_ = name.data();
  }
  // Memory that is not hugepages is all on one node, whichever the device is on.
  if (rte_eal_has_hugepages() == 0) numa_node_ = SOCKET_ID_ANY;

  const unsigned buffers = plan.queue_pairs * (kBuffersPerShard + plan.send_descriptors * plan.buffers_per_descriptor);
  pool_.reset(create_pool(fmt::format("mx_packets_{}", id), buffers, plan, numa_node_));
  if (!pool_) {
    throw std::runtime_error(fmt::format(
        "{} cannot have its {} MiB of packet buffers ({}): reserve more hugepages{}, or raise -m in --dpdk-args", name_,
        std::size_t{buffers} * (plan.buffer_bytes + 320U) >> 20U, rte_strerror(rte_errno),
        numa_node_ < 0 ? "" : fmt::format(" on NUMA node {}", numa_node_)));
  }
  try {
    keeper_.emplace(
        id_, plan_.members, [this] { return start(); },
        [this, report](const std::string& news) {
          if (report) report(name_ + ' ' + news);
        });
  } catch (const std::runtime_error& failure) {
    rte_eth_dev_close(id_);
    if (driver == "net_af_xdp") {
      throw std::runtime_error(
          fmt::format("--interface {} failed to {}: its driver may take no XDP program, or none at this MTU",
                      proto::printable(interface_), failure.what()));
    }
    throw std::runtime_error(fmt::format("{} failed to {}; check its arguments in --dpdk-args", name_, failure.what()));
  }
}

Port::~Port() {
  keeper_.reset();
  rte_eth_dev_stop(id_);
  close_taps_of_bond(plan_.members);
  rte_eth_dev_close(id_);
}

std::string Port::start() {
  // No capability tells whether a device has receive interrupts: one that lacks them may refuse to start.
  const bool has_interrupts = plan_.interrupts && start(true).empty();
  if (std::string failure = has_interrupts ? "" : start(false); !failure.empty()) return failure;
  wakeup_ = has_interrupts ? find_wakeup() : Wakeup::kNone;
  if (const int error = plan_.vlan_filter ? rte_eth_dev_vlan_filter(id_, plan_.vlan, 1) : 0;
      error != 0 && error != -ENOTSUP) {
    return fmt::format("join VLAN {}: {}", plan_.vlan, rte_strerror(-error));
  }
  return keep_address();
}

// A virtual function that was given no address makes up another at each reset.
std::string Port::keep_address() {
  rte_ether_addr address{};
  rte_eth_macaddr_get(id_, &address);
  const auto found = std::bit_cast<tcp::MacAddress>(address);
  if (!mac_) mac_ = found;
  if (found == *mac_) return "";
  address = std::bit_cast<rte_ether_addr>(*mac_);
  const int error = rte_eth_dev_default_mac_addr_set(id_, &address);
  return error == 0 ? "" : fmt::format("take its MAC address back: {}", rte_strerror(-error));
}

std::string Port::start(bool interrupts) {
  const auto failed = [](std::string_view step, int error) {
    return fmt::format("{}: {}", step, rte_strerror(-error));
  };
  const rte_eth_conf conf = device_configuration(plan_, interrupts, rss_key_bytes_);
  const auto queues = static_cast<std::uint16_t>(plan_.queue_pairs);
  if (const int error = rte_eth_dev_configure(id_, queues, queues, &conf); error != 0) {
    return failed("take its configuration", error);
  }
  // mlx5 tells its hardware of the MTU only here.
  if (const int error = plan_.mtu == RTE_ETHER_MTU ? 0 : rte_eth_dev_set_mtu(id_, plan_.mtu);
      error != 0 && error != -ENOTSUP) {
    return failed("take its MTU", error);
  }
  std::uint16_t receive_descriptors = kReceiveDescriptors;
  std::uint16_t send_descriptors = plan_.send_descriptors;
  rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_descriptors, &send_descriptors);
  rte_eth_dev_info info{};
  if (const int error = rte_eth_dev_info_get(id_, &info); error != 0) return failed("describe itself", error);
  rte_eth_rxconf receiving = info.default_rxconf;
  if (queues > 1) receiving.rx_drop_en = 1;  // or on ixgbe one full queue stalls them all
  const auto node = static_cast<unsigned>(numa_node_);
  for (std::uint16_t queue = 0; queue < queues; ++queue) {
    if (const int error = rte_eth_rx_queue_setup(id_, queue, receive_descriptors, node, &receiving, pool());
        error != 0) {
      return failed("set up a receive queue", error);
    }
    if (const int error = rte_eth_tx_queue_setup(id_, queue, send_descriptors, node, nullptr); error != 0) {
      return failed("set up a transmit queue", error);
    }
  }
  const int error = rte_eth_dev_start(id_);
  return error == 0 ? "" : failed("start", error);
}

Wakeup Port::find_wakeup() const {
  // DPDK logs "no" as an error.
  const std::uint32_t log_level = rte_log_get_global_level();
  rte_log_set_global_level(RTE_LOG_CRIT);
  std::set<int> descriptors;
  for (unsigned queue = 0; queue < plan_.queue_pairs; ++queue) {
    descriptors.insert(rte_eth_dev_rx_intr_ctl_q_get_fd(id_, static_cast<std::uint16_t>(queue)));
  }
  Wakeup wakeup = Wakeup::kNone;
  // An interrupt that queues share would wake only one of their shards.
  if (descriptors.size() == plan_.queue_pairs && *descriptors.begin() >= 0) {
    const int error = rte_eth_dev_rx_intr_disable(id_, 0);
    if (error == 0 || error == -EAGAIN) wakeup = Wakeup::kInterrupt;  // mlx5: "none was pending"
    if (error == -ENOTSUP) wakeup = Wakeup::kDescriptor;
  }
  rte_log_set_global_level(log_level);
  return wakeup;
}

void Port::set_interrupt(std::uint16_t queue, bool enabled) const {
  const std::lock_guard lock(interrupt_mutex_);
  enabled ? rte_eth_dev_rx_intr_enable(id_, queue) : rte_eth_dev_rx_intr_disable(id_, queue);
}

bool Port::link_is_up() const {
  if (!interface_.empty()) return (interface_flags(interface_) & IFF_RUNNING) != 0;
  if (!keeper_->gate().try_enter()) return false;
  rte_eth_link link{};
  const bool is_up = rte_eth_link_get_nowait(id_, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
  keeper_->gate().leave();
  return is_up;
}

void Port::await_link(tcp::Duration patience) const {
  if (!interface_.empty() && (interface_flags(interface_) & IFF_UP) == 0) {
    throw std::runtime_error(
        fmt::format("the link of {} is down: run `ip link set {} up`", name_, proto::printable(interface_)));
  }
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!link_is_up()) {
    if (std::chrono::steady_clock::now() >= deadline) {
      throw std::runtime_error(
          fmt::format("the link of {} is still down after {} s: check the cable, and that the other end is up", name_,
                      patience / std::chrono::seconds(1)));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

tcp::Config Port::complete(tcp::Config config) const {
  config.mac = *mac_;
  config.mtu = plan_.mtu;
  config.segmentation_offload_bytes =
      plan_.segmentation_bytes > 0 ? plan_.segmentation_bytes : kSoftwareSegmentationBytes;
  return config;
}

std::string Port::describe() const {
  return fmt::format("{}: {:02x}, {}, {}", name_, fmt::join(complete({}).mac, ":"), plan_.describe(),
                     wakeup_ == Wakeup::kNone ? "no interrupts" : "interrupts");
}

PortStatistics Port::statistics() const {
  rte_eth_stats stats{};
  if (keeper_->gate().try_enter()) {
    rte_eth_stats_get(id_, &stats);
    keeper_->gate().leave();
  }
  return {stats.ipackets, stats.opackets, stats.ibytes,  stats.obytes,
          stats.imissed,  stats.ierrors,  stats.oerrors, stats.rx_nombuf};
}

unsigned Port::free_buffers() const { return rte_mempool_avail_count(pool()); }

}  // namespace mx::dataplane::dpdk
