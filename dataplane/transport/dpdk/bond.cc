#include "dataplane/transport/dpdk/bond.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <rte_kvargs.h>
#include <rte_version.h>

#include <memory>
#include <stdexcept>
#include <string_view>

namespace mx::dataplane::dpdk {
namespace {

#if RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 0)
constexpr const char* kMemberKey = "member";
constexpr std::uint32_t kMemberFlag = RTE_ETH_DEV_BONDING_MEMBER;
constexpr const char* kAddMember = "rte_eth_bond_member_add";
constexpr const char* kRemoveMember = "rte_eth_bond_member_remove";
#else
constexpr const char* kMemberKey = "slave";
constexpr std::uint32_t kMemberFlag = RTE_ETH_DEV_BONDED_SLAVE;
constexpr const char* kAddMember = "rte_eth_bond_slave_add";
constexpr const char* kRemoveMember = "rte_eth_bond_slave_remove";
#endif

// A function of rte_eth_bond.h. Drivers are plugins, and a host without a bond need not have this one. So it is not
// linked, but found in the library that the bond's driver lies in.
template <typename Argument>
bool call_bond_driver(const char* name, std::uint16_t bond, Argument argument) {
  rte_eth_dev_info info{};
  Dl_info driver{};
  if (rte_eth_dev_info_get(bond, &info) != 0 || dladdr(rte_dev_driver(info.device), &driver) == 0) return false;
  const std::unique_ptr<void, int (*)(void*)> library(dlopen(driver.dli_fname, RTLD_NOW | RTLD_NOLOAD), dlclose);
  void* const function = library ? dlsym(library.get(), name) : nullptr;
  return function != nullptr && reinterpret_cast<int (*)(std::uint16_t, Argument)>(function)(bond, argument) == 0;
}

bool is_tap(std::uint16_t port, rte_eth_dev_info& info) {
  return rte_eth_dev_info_get(port, &info) == 0 && std::string_view(info.driver_name) == "net_tap";
}

}  // namespace

bool is_bond(std::uint16_t port) {
  rte_eth_dev_info info{};
  return rte_eth_dev_info_get(port, &info) == 0 && std::string_view(info.driver_name) == "net_bonding";
}

std::vector<std::uint16_t> assemble_bond(std::uint16_t port) {
  rte_eth_dev_info info{};
  if (rte_eth_dev_info_get(port, &info) != 0) throw std::runtime_error("DPDK has no information on the bond");
  const char* const name = rte_dev_name(info.device);
  const std::unique_ptr<rte_kvargs, void (*)(rte_kvargs*)> arguments(
      rte_kvargs_parse(rte_dev_devargs(info.device)->args, nullptr), rte_kvargs_free);
  // The others spread a flow over members, or need calls at a pace that a sleeping shard does not keep.
  if (const char* mode = rte_kvargs_get(arguments.get(), "mode"); mode == nullptr || std::string_view(mode) != "1") {
    throw std::runtime_error(fmt::format("the bond {} is not active-backup: give its --vdev mode=1", name));
  }
  std::uint16_t other = 0;
  RTE_ETH_FOREACH_DEV(other) {
    // net_tap claims to report its link, and never does. Without the claim the bond asks it every 10 ms.
    if (is_tap(other, info)) {
      *const_cast<std::uint32_t*>(info.dev_flags) &= ~RTE_ETH_DEV_INTR_LSC;
    }
  }
  const rte_eth_conf plain{};
  const int error = rte_eth_dev_configure(port, 1, 1, &plain);
  std::vector<std::uint16_t> members;
  RTE_ETH_FOREACH_DEV(other) {
    if (rte_eth_dev_info_get(other, &info) == 0 && (*info.dev_flags & kMemberFlag) != 0) members.push_back(other);
  }
  if (error != 0 || members.empty() || members.size() < rte_kvargs_count(arguments.get(), kMemberKey)) {
    throw std::runtime_error(fmt::format(
        "the bond {} cannot take its members: name each once, as {}=PORT, and give it an -a or --vdev of its own", name,
        kMemberKey));
  }
  return members;
}

void close_taps_of_bond(const std::vector<std::uint16_t>& members) {
  for (const std::uint16_t member : members) {
    if (rte_eth_dev_info info{}; is_tap(member, info)) rte_eth_dev_close(member);
  }
}

bool take_out_of_bond(std::uint16_t bond, std::uint16_t member) {
  rte_ether_addr address{};
  rte_eth_macaddr_get(bond, &address);
  rte_eth_dev_stop(member);
  const bool is_out = call_bond_driver(kRemoveMember, bond, member);
  // Unless it was given an address, a bond that has been empty takes that of the next member.
  call_bond_driver("rte_eth_bond_mac_address_set", bond, &address);
  return is_out;
}

bool put_into_bond(std::uint16_t bond, std::uint16_t member) { return call_bond_driver(kAddMember, bond, member); }

}  // namespace mx::dataplane::dpdk
