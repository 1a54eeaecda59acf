// The kernel's sockets and resolver as a core's network. For the thread that is in the core.
#pragma once

#include <memory>
#include <vector>

#include "client/links/poller.h"
#include "multiplexer/options.h"

namespace multiplexer::links {

class SocketNetwork final : public core::Network {
 public:
  // Throws std::invalid_argument for a TLS file that cannot be used.
  explicit SocketNetwork(const ClientOptions& options);
  ~SocketNetwork() override;

  Poller& poller() { return poller_; }
  core::Process process() const override { return this_process(); }
  std::unique_ptr<core::Lookup> look_up(const core::HostAndPort& target) override;
  std::unique_ptr<core::Link> connect(const core::SocketAddress& address, const std::string& host,
                                      core::LinkId id) override;

  // Waits for the calls of ClientOptions::resolver that are under way, since they may use what the program owns. The
  // system's own look-ups are left to end by themselves. Once the core has closed, on any thread.
  void await_resolver();

 private:
  struct Search;
  class ThreadLookup;

  const std::optional<TlsOptions> tls_;
  const bool shared_memory_;
  const decltype(ClientOptions::resolver) resolver_;
  Poller poller_;
  std::vector<std::shared_ptr<Search>> resolver_calls_;
};

}  // namespace multiplexer::links
