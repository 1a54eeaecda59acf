// Clients that bypass their host's kernel: PolledClients on a NIC of their own, with mxd's TCP.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "multiplexer/polled_client.h"

namespace multiplexer::detail {
class DpdkStack;
}

namespace multiplexer::dpdk {

struct PortOptions {
  std::string eal_arguments;  // split as a shell would
  std::string address;        // the IPv4 address that the port owns
  unsigned prefix_length = 24;
  std::string gateway;  // empty for none
  unsigned mtu = 1500;
  std::uint16_t vlan = 0;               // 0 for untagged frames
  std::optional<std::uint16_t> number;  // which of DPDK's ports, where there are several
};

// A process can make one, once. It and all its clients are for one thread, and its TCP runs only inside their polls.
class Port {
 public:
  // Waits 10 s for the link. Throws std::runtime_error with a text that says what to do.
  explicit Port(const PortOptions& options);

  // The client keeps the port going. It takes brokers by their IPv4 addresses, and has no descriptor(). Throws
  // std::invalid_argument for options with TLS, and UsedAfterFork in a forked child.
  PolledClient make_client(std::uint32_t peer_type, const ClientOptions& options = {});

  // The device, its MAC address and the offloads in use.
  std::string description() const;

 private:
  std::uint64_t fork_generation_;
  std::shared_ptr<detail::DpdkStack> stack_;
};

}  // namespace multiplexer::dpdk
