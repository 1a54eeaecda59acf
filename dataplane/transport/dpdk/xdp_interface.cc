#include "dataplane/transport/dpdk/xdp_interface.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <linux/capability.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "dataplane/transport/dpdk/xdp_filter.h"
#include "dataplane/transport/dpdk/xdp_filter_object.h"
#include "proto/text.h"

namespace mx::dataplane::dpdk {
namespace {

// A frame must fit a buffer behind XDP's headroom.
constexpr unsigned kLargestXdpMtu = 1500;

bool has_address(const std::string& interface, tcp::Ipv4Address address) {
  ifaddrs* all = nullptr;
  or_throw(getifaddrs(&all), "getifaddrs");
  bool found = false;
  for (const ifaddrs* each = all; each != nullptr && !found; each = each->ifa_next) {
    const std::string_view label = each->ifa_name;
    found = label.substr(0, label.find(':')) == interface && each->ifa_addr != nullptr &&
            each->ifa_addr->sa_family == AF_INET &&
            reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr.s_addr == htonl(address);
  }
  freeifaddrs(all);
  return found;
}

// The first is for finding the program that DPDK loaded, by its id.
bool has_xdp_capabilities() {
  constexpr std::uint32_t kNeeded = 1U << CAP_SYS_ADMIN | 1U << CAP_NET_ADMIN | 1U << CAP_NET_RAW | 1U << CAP_IPC_LOCK;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & kNeeded) == kNeeded;
}

Descriptor find_map(const Descriptor& program, std::string_view name) {
  std::array<std::uint32_t, 4> ids{};
  bpf_prog_info info{};
  info.nr_map_ids = ids.size();
  info.map_ids = reinterpret_cast<std::uintptr_t>(ids.data());
  std::uint32_t size = sizeof info;
  or_throw(bpf_obj_get_info_by_fd(program.get(), &info, &size), "cannot read the XDP program's maps");
  for (const std::uint32_t id : ids) {
    Descriptor map(bpf_map_get_fd_by_id(id));
    bpf_map_info about{};
    size = sizeof about;
    if (bpf_obj_get_info_by_fd(map.get(), &about, &size) == 0 && about.name == name) return map;
  }
  throw std::runtime_error("another XDP program took the place of mxd's while it started");
}

}  // namespace

XdpInterface::XdpInterface(std::string name, tcp::Ipv4Address address, unsigned shards)
    : name_(std::move(name)), address_(address), shards_(shards) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '_';
  };
  index_ = name_.size() < IFNAMSIZ ? static_cast<int>(if_nametoindex(name_.c_str())) : 0;
  if (index_ == 0) refuse("does not exist: `ip link` lists those that do");
  if (!std::ranges::all_of(name_, is_plain)) refuse("cannot be named to DPDK: rename it, in letters, digits and ._-");
  if (!has_address(name_, address_))
    refuse("does not have the host of --address: give one that `ip address` shows for it");

  const Descriptor asker(or_throw(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
  ifreq request{};
  name_.copy(request.ifr_name, IFNAMSIZ - 1);
  or_throw(ioctl(asker.get(), SIOCGIFMTU, &request), "cannot read the interface's MTU");
  mtu_ = std::min<unsigned>(request.ifr_mtu, kLargestXdpMtu);
  // A packet on a queue that has no socket would go to the kernel, which would reset its connection.
  ethtool_channels channels{};
  channels.cmd = ETHTOOL_GCHANNELS;
  request.ifr_data = reinterpret_cast<char*>(&channels);
  ioctl(asker.get(), SIOCETHTOOL, &request);
  if (channels.rx_count > (channels.combined_count == 0 ? 1 : 0)) {
    refuse(
        "has queues that only receive, which DPDK's driver cannot use: see `ethtool -l`, and leave one, or only "
        "combined ones");
  }
  if (const unsigned queues = std::max(channels.combined_count, 1U); queues != shards_) {
    refuse(fmt::format("needs a shard for each of its queues: use --threads {}, or `ethtool -L {} combined {}`", queues,
                       name_, shards_));
  }

  if (!has_xdp_capabilities()) {
    refuse(
        "cannot be given an XDP program: run as root, or with CAP_SYS_ADMIN, CAP_NET_ADMIN, CAP_NET_RAW and "
        "CAP_IPC_LOCK");
  }
  // DPDK's driver would fail, and then take the other program away.
  if (std::uint32_t program = 0; bpf_xdp_query_id(index_, 0, &program) != 0 || program != 0) {
    refuse(fmt::format("has an XDP program already: stop its owner, or run `ip link set dev {} xdp off`", name_));
  }
  program_file_ = Descriptor(or_throw(memfd_create("mx_filter", MFD_CLOEXEC), "memfd_create"));
  or_throw(static_cast<int>(write(program_file_.get(), kXdpFilterObject, sizeof kXdpFilterObject)),
           "cannot write the XDP program");
}

void XdpInterface::refuse(const std::string& why) const {
  throw std::runtime_error(fmt::format("--interface {} {}", proto::in_quotes(name_), why));
}

std::uint16_t XdpInterface::reserve_port(std::uint16_t port) {
  const int holder = reserved_.emplace_back(or_throw(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")).get();
  const auto allow_reuse = [holder](int allowed) {
    setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &allowed, sizeof allowed);
  };
  sockaddr_in local{AF_INET, htons(port), {htonl(address_)}, {}};
  socklen_t size = sizeof local;
  allow_reuse(1);  // What an earlier broker left in TIME-WAIT is no obstacle.
  if (bind(holder, reinterpret_cast<sockaddr*>(&local), size) != 0) {
    refuse(fmt::format("cannot give mxd port {}: {}", port, std::strerror(errno)));
  }
  allow_reuse(0);
  or_throw(getsockname(holder, reinterpret_cast<sockaddr*>(&local), &size), "getsockname");
  return ntohs(local.sin_port);
}

// Copy mode, since the driver's zero-copy mode needs hugepages, and can block in a poll for a second.
std::string XdpInterface::eal_arguments() const {
  return fmt::format(
      "--no-huge -m {} --no-pci --no-shconf --no-telemetry "
      "--vdev net_af_xdp0,iface={},queue_count={},force_copy=1,busy_budget=0,xdp_prog=/proc/self/fd/{}",
      32 + 24 * shards_, name_, shards_, program_file_.get());
}

// The driver attaches the program so that it would outlive a crash. A link does not.
Descriptor XdpInterface::divert(const ListeningPorts& ports) const {
  std::uint32_t id = 0;
  or_throw(bpf_xdp_query_id(index_, 0, &id), "cannot ask for the interface's XDP program");
  const Descriptor program(or_throw(bpf_prog_get_fd_by_id(id), "cannot open the XDP program"));
  const Descriptor map = find_map(program, "mx_listening");
  or_throw(bpf_xdp_detach(index_, 0, nullptr), "cannot detach the XDP program");
  Descriptor link(or_throw(bpf_link_create(program.get(), index_, BPF_XDP, nullptr), "cannot attach the XDP program"));
  const std::uint32_t first = 0;
  const mx_xdp_listening listening{htonl(address_), {htons(ports.plain.value_or(0)), htons(ports.tls.value_or(0))}};
  or_throw(bpf_map_update_elem(map.get(), &first, &listening, BPF_ANY), "cannot tell the XDP program of the ports");
  return link;
}

}  // namespace mx::dataplane::dpdk
