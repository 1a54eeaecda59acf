// The backend of --transport dpdk and xdp: starts DPDK and its port, and reports their counters. Main and control
// threads.
#include <endian.h>
#include <fmt/core.h>

#include <random>
#include <stdexcept>

#include "control/backend.h"
#include "control/log/log.h"
#include "dataplane/shard/shared_state.h"
#include "dataplane/transport/dpdk/addressing.h"
#include "dataplane/transport/dpdk/dpdk_transport.h"
#include "dataplane/transport/dpdk/eal.h"
#include "dataplane/transport/dpdk/xdp_interface.h"

namespace mx::control {
namespace {

namespace dpdk = dataplane::dpdk;

// Copper links take several seconds to negotiate.
constexpr auto kLinkPatience = std::chrono::seconds(10);

// Picks from the dynamic range (RFC 6335 6). The stack owns its address, so every port is free.
std::uint16_t given_or_picked(std::uint16_t port, std::uint16_t taken) {
  std::random_device random;
  for (const bool picking = port == 0; picking && (port == 0 || port == taken);) {
    port = std::uniform_int_distribution<std::uint16_t>(49152, 65535)(random);
  }
  return port;
}

dpdk::ListeningPorts choose_ports(const ListenOptions& listen, tcp::Ipv4Address address,
                                  std::optional<dpdk::XdpInterface>& xdp) {
  const auto choose = [&](std::uint16_t port, std::uint16_t taken) {
    return xdp ? xdp->reserve_port(port) : given_or_picked(port, taken);
  };
  dpdk::ListeningPorts ports;
  if (listen.plain) ports.plain = choose(listen.plain->second, listen.tls ? listen.tls->second : 0);
  if (listen.tls) {
    ports.tls = choose(listen.tls->second, ports.plain.value_or(0));
    if (dpdk::parse_host_address(listen.tls->first, "--tls-address") != address || ports.tls == ports.plain) {
      throw std::runtime_error(
          "the DPDK transport owns one address: give --tls-address the host of --address and another port");
    }
  }
  return ports;
}

tcp::Config stack_config(const ListenOptions& listen, const DpdkOptions& options) {
  const std::string& host = listen.plain ? listen.plain->first : listen.tls.value().first;
  const char* const flag = listen.plain ? "--address" : "--tls-address";
  if (!options.interface) return dpdk::make_stack_config(host, flag, options.prefix_length, options.gateway);
  // ARP stays with the kernel. With no network and no gateway, answers go to the MAC address that a SYN came from.
  tcp::Config config = dpdk::make_stack_config(host, flag, 32, "");
  config.speaks_for_address = false;
  return config;
}

std::optional<dpdk::XdpInterface> interface_of(const ListenOptions& listen, const DpdkOptions& options,
                                               tcp::Ipv4Address address) {
  if (!options.interface) return std::nullopt;
  return std::make_optional<dpdk::XdpInterface>(*options.interface, address, listen.shards);
}

dpdk::PortPlan plan_of(std::uint16_t port, unsigned mtu, std::uint16_t vlan, const dataplane::Settings& settings) {
  dpdk::PortPlan plan = dpdk::plan_port(dpdk::Port::capabilities(port), settings.shards, mtu, vlan);
  if (settings.busy_poll.shortest == dataplane::Duration::max()) plan.interrupts = false;
  return plan;
}

class DpdkBackend final : public Backend {
 public:
  DpdkBackend(const ListenOptions& listen, const DpdkOptions& options, dataplane::SharedState& shared)
      : shared_(shared),
        config_(stack_config(listen, options)),
        xdp_(interface_of(listen, options, config_.address)),
        listening_(choose_ports(listen, config_.address, xdp_)),
        eal_(xdp_ ? xdp_->eal_arguments() : options.eal_arguments, options.capture),
        port_id_(eal_.choose_port(options.port)),
        port_(port_id_, plan_of(port_id_, xdp_ ? xdp_->mtu() : options.mtu, options.vlan, shared.settings),
              [](const std::string& news) { log::warning("{}", news); }),
        steering_(port_, listening_),
        counters_(listen.shards) {
    if (xdp_) diversion_ = xdp_->divert(listening_);
    if (port_.plan().waits_for_link) port_.await_link(kLinkPatience);
  }

  std::string description() const override { return port_.describe(); }

  std::optional<proto::SocketAddress> address(dataplane::Listener listener) const override {
    const std::optional<std::uint16_t> port =
        listener == dataplane::Listener::kPlain ? listening_.plain : listening_.tls;
    if (!port) return std::nullopt;
    return proto::SocketAddress{proto::IpAddress::from_v4(htobe32(config_.address)), *port};
  }

  std::unique_ptr<dataplane::Source> make_source(unsigned shard) override {
    return dpdk::make_transport(port_, steering_, shard, config_, shared_.shards.at(shard).pool, shared_.memory,
                                counters_.at(shard));
  }

  std::vector<BackendMetric> metrics() const override {
    std::vector<BackendMetric> metrics;
    add_port_metrics(metrics);
    add_shard_metrics(metrics);
    return metrics;
  }

 private:
  void add_port_metrics(std::vector<BackendMetric>& metrics) const {
    const auto add = [&](const char* name, const char* help, std::uint64_t value) {
      metrics.push_back({name, help, {}, static_cast<double>(value)});
    };
    const dpdk::PortStatistics port = port_.statistics();
    add("mx_dpdk_link_up", "Whether the port's link is up.", port_.link_is_up() ? 1 : 0);
    if (!port_.plan().members.empty()) {
      add("mx_dpdk_bond_members_up", "Members of the bond whose link is up.", port_.keeper().members_up());
    }
    add("mx_dpdk_resets_total", "Times that the port was reset at its driver's request.", port_.keeper().resets());
    add("mx_dpdk_free_buffers", "Packet buffers left in the pool.", port_.free_buffers());
    add("mx_dpdk_received_packets_total", "Packets that the port received.", port.received_packets);
    add("mx_dpdk_sent_packets_total", "Packets that the port sent.", port.sent_packets);
    add("mx_dpdk_received_bytes_total", "Bytes that the port received.", port.received_bytes);
    add("mx_dpdk_sent_bytes_total", "Bytes that the port sent.", port.sent_bytes);
    add("mx_dpdk_missed_packets_total", "Packets that the device dropped at a full ring.", port.missed_packets);
    add("mx_dpdk_receive_errors_total", "Packets that the device received damaged.", port.receive_errors);
    add("mx_dpdk_send_errors_total", "Packets that the device failed to send.", port.send_errors);
    add("mx_dpdk_buffer_shortages_total", "Times that the device found the pool empty.", port.buffer_shortages);
  }

  void add_shard_metrics(std::vector<BackendMetric>& metrics) const {
    const auto add = [&](const std::string& name, std::string_view help, auto read) {
      for (unsigned shard = 0; shard < counters_.size(); ++shard) {
        metrics.push_back(
            {name, std::string(help), {{"shard", std::to_string(shard)}}, static_cast<double>(read(shard))});
      }
    };
    add("mx_dpdk_handed_over_packets_total", "Packets that this shard passed to another.",
        [this](unsigned shard) { return steering_.handed_over(shard); });
    add("mx_dpdk_hand_over_drops_total", "Packets dropped because another shard had too many waiting.",
        [this](unsigned shard) { return steering_.dropped(shard); });
    add("mx_dpdk_refused_packets_total", "Packets dropped because the device would not take them.",
        [this](unsigned shard) { return counters_[shard].queue.refused.get(); });
    add("mx_dpdk_other_vlan_packets_total", "Packets dropped because they lacked the tag of --dpdk-vlan.",
        [this](unsigned shard) { return counters_[shard].queue.other_vlan.get(); });
    add("mx_dpdk_napping", "Whether the shard, when last idle, napped for want of an interrupt to rely on.",
        [this](unsigned shard) { return counters_[shard].naps.get(); });
    add("mx_dpdk_sampled_packets_total", "Packets received in the turns whose cycles were counted.",
        [this](unsigned shard) { return counters_[shard].stages.received_packets.get(); });
    for (std::size_t stage = 0; stage < dpdk::kStageNames.size(); ++stage) {
      add("mx_dpdk_sampled_cycles_total",
          "Timestamp-counter cycles by stage, in one in 64 of the turns that received packets.",
          [this, stage](unsigned shard) { return counters_[shard].stages.cycles[stage].get(); });
      for (BackendMetric& metric : std::span(metrics).last(counters_.size())) {
        metric.labels.emplace_back("stage", dpdk::kStageNames[stage]);
      }
    }
    add("mx_tcp_connections", "TCP connections in any state.",
        [this](unsigned shard) { return counters_[shard].connections.get(); });
    add("mx_tcp_buffered_bytes", "Memory in TCP's send and receive buffers.",
        [this](unsigned shard) { return counters_[shard].buffered_bytes.get(); });
    for (std::size_t index = 0; index < tcp::kCounterCount; ++index) {
      const auto counter = static_cast<tcp::Counter>(index);
      const tcp::CounterDescription description = tcp::describe(counter);
      add(fmt::format("mx_tcp_{}_total", description.name), description.help,
          [this, counter](unsigned shard) { return counters_[shard].tcp[counter]; });
    }
  }

  dataplane::SharedState& shared_;
  // The flags are checked before DPDK starts.
  const tcp::Config config_;
  std::optional<dpdk::XdpInterface> xdp_;
  const dpdk::ListeningPorts listening_;
  dpdk::Eal eal_;
  const std::uint16_t port_id_;
  dpdk::Port port_;
  Descriptor diversion_;
  dpdk::Steering steering_;
  std::vector<dpdk::ShardCounters> counters_;
};

}  // namespace

void check_dpdk_options(const ListenOptions& listen, const DpdkOptions& options) {
  std::optional<dpdk::XdpInterface> untouched;
  choose_ports(listen, stack_config(listen, options).address, untouched);
  const std::vector<std::string> words = dpdk::split_arguments(options.eal_arguments);
  if (options.capture) dpdk::check_for_capture(words);
}

std::unique_ptr<Backend> make_dpdk_backend(const ListenOptions& listen, const DpdkOptions& options,
                                           dataplane::SharedState& shared) {
  return std::make_unique<DpdkBackend>(listen, options, shared);
}

}  // namespace mx::control
