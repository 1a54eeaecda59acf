// The load generator's byte streams: kernel sockets, user-space TCP, or sessions over either. Generator thread only.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace mxbench {

struct Address {
  std::string host;
  std::uint16_t port = 0;
};

// A set of TCP connections. Only connect() may wait; the generator spins on poll(). Every failure, the other side
// closing included, is a std::runtime_error that names the cause.
class Link {
 public:
  using Id = std::uint32_t;

  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  // Ids count up from 0. May return before the handshake ends; send() then takes nothing until it has.
  virtual Id connect(const Address& address) = 0;
  // Returns how many bytes were taken, which is 0 when there is no room.
  virtual std::size_t send(Id id, std::string_view bytes) = 0;
  // Returns how many bytes were read, which is 0 when none wait.
  virtual std::size_t receive(Id id, std::span<char> buffer) = 0;
  // Makes progress and lists the connections that have input, for as long as they have. Valid until the next poll().
  virtual std::span<const Id> poll() = 0;
  // Stops listing a connection, which stays open and unread.
  virtual void mute(Id id) = 0;
  // The cipher that the first connection negotiated, as `openssl speed -evp` names it; empty without one.
  [[nodiscard]] virtual std::string cipher() const { return {}; }
};

std::unique_ptr<Link> make_socket_link();

// TLS 1.3 over `inner`. The server's certificate must chain to `ca_file` and name the host that is connected to.
std::unique_ptr<Link> make_tls_link(std::unique_ptr<Link> inner, const std::string& ca_file);

// Sessions with a Zenoh router over `inner`. What is sent must be whole network messages.
std::unique_ptr<Link> make_zenoh_link(std::unique_ptr<Link> inner);

struct DpdkOptions {
  std::string eal_arguments;
  std::string local_address;  // The IPv4 address that the generator's stack owns.
  unsigned prefix_length = 24;
};

// Defined only in builds with DPDK, which set MXBENCH_DPDK.
std::unique_ptr<Link> make_dpdk_link(const DpdkOptions& options);

}  // namespace mxbench
