// An interface that mxd shares with the kernel, through DPDK's AF_XDP driver. Main thread.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dataplane/tcp/types.h"
#include "dataplane/transport/dpdk/steering.h"
#include "proto/descriptor.h"

namespace mx::dataplane::dpdk {

// The address stays the kernel's, with ARP, ping and all other ports. Its methods throw std::runtime_error with a text
// that says what to do.
class XdpInterface {
 public:
  // Checks that it can serve this many shards, and changes nothing.
  XdpInterface(std::string name, tcp::Ipv4Address address, unsigned shards);

  // Keeps the kernel from giving the port to anyone else, and returns it. 0 picks one.
  std::uint16_t reserve_port(std::uint16_t port);

  unsigned mtu() const { return mtu_; }
  // With these, the one port loads our program when it starts. That takes no packet yet.
  std::string eal_arguments() const;
  // After that. The ports' packets come to us while the result is open, and so until the process ends at the latest,
  // however it does. It must be closed before the port is.
  [[nodiscard]] Descriptor divert(const ListeningPorts& ports) const;

 private:
  [[noreturn]] void refuse(const std::string& why) const;

  const std::string name_;
  const tcp::Ipv4Address address_;
  const unsigned shards_;
  int index_ = 0;
  unsigned mtu_ = 0;
  Descriptor program_file_;
  std::vector<Descriptor> reserved_;
};

}  // namespace mx::dataplane::dpdk
