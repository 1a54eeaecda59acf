// Turns address flags into a stack's settings. Main thread.
#include "dataplane/transport/dpdk/addressing.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <stdexcept>

#include "dataplane/tcp/secrets.h"
#include "proto/text.h"

namespace mx::dataplane::dpdk {

tcp::Ipv4Address parse_host_address(const std::string& text, const std::string& flag) {
  const auto refuse = [&](std::string_view why) {
    return std::runtime_error(fmt::format("{} {} {}", flag, proto::in_quotes(text), why));
  };
  if (text.find(':') != std::string::npos) {
    throw refuse("is IPv6, which the DPDK transport does not speak: give an IPv4 address, or use a kernel transport");
  }
  in_addr parsed{};
  if (inet_pton(AF_INET, text.c_str(), &parsed) != 1) {
    throw refuse("is not an IPv4 address: the DPDK transport takes four numbers, such as 192.0.2.10, and no name");
  }
  const tcp::Ipv4Address address = ntohl(parsed.s_addr);
  const tcp::Ipv4Address first_byte = address >> 24U;
  if (first_byte == 0 || first_byte == IN_LOOPBACKNET || IN_MULTICAST(address) || address == INADDR_BROADCAST) {
    throw refuse("cannot belong to a host on a DPDK port: give one address of the port's network");
  }
  return address;
}

tcp::Config make_stack_config(const std::string& address, const std::string& flag, unsigned prefix_length,
                              const std::string& gateway) {
  if (prefix_length > 32) {
    throw std::runtime_error(fmt::format("--dpdk-prefix-length {} is not from 0 to 32", prefix_length));
  }
  tcp::Config config;
  config.address = parse_host_address(address, flag);
  config.prefix_length = prefix_length;
  const tcp::Ipv4Address host_bits = config.address & ~config.netmask();
  if (prefix_length < 31 && (host_bits == 0 || host_bits == ~config.netmask())) {
    throw std::runtime_error(fmt::format(
        "{} {} is the network or broadcast address of a /{}: give a host's address, or the right --dpdk-prefix-length",
        flag, address, prefix_length));
  }
  if (!gateway.empty()) {
    config.gateway = parse_host_address(gateway, "--dpdk-gateway");
    // A /32 has no network, and reaches its gateway all the same: clouds hand out addresses like that.
    if (config.gateway == config.address || (prefix_length < 32 && !config.on_link(config.gateway))) {
      throw std::runtime_error(fmt::format("--dpdk-gateway {} is not another host of {}/{}: check --dpdk-prefix-length",
                                           gateway, address, prefix_length));
    }
  }
  config.secret = tcp::random_secret();
  return config;
}

}  // namespace mx::dataplane::dpdk
