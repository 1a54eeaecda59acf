// A PolledClient's platform on a DpdkStack.
#include "multiplexer/dpdk/port.h"

#include <stdexcept>

#include "client/api/platform.h"
#include "client/core/ids.h"
#include "client/dpdk/stack.h"
#include "client/links/host.h"
#include "lib/fork.h"
#include "lib/thread.h"

namespace multiplexer {
namespace detail {
namespace {

class DpdkPlatform final : public Platform, core::Network {
 public:
  DpdkPlatform(std::shared_ptr<DpdkStack> stack, core::Duration spin) : stack_(std::move(stack)), spin_(spin) {}

  const core::Clock& clock() override { return clock_; }
  core::Network& network() override { return *this; }
  std::uint64_t seed() override { return core::random_seed(); }
  int descriptor() override { throw std::logic_error("a client on DPDK has no descriptor: poll it"); }
  void close_inherited() override {}

  std::span<const core::Readiness> poll(core::Time now, core::Time deadline) override {
    constexpr core::Duration kLongestSleep = std::chrono::seconds(1);
    for (const core::Time sleep_at = core::after(now, spin_);; now = clock_.now()) {
      const bool worked = stack_->poll(now);
      if (!gathered_.empty() || now >= deadline) break;
      if (!worked && now >= sleep_at) stack_->sleep(std::min(deadline - now, kLongestSleep));
    }
    given_.clear();
    given_.swap(gathered_);
    return given_;
  }

 private:
  core::Process process() const override { return links::this_process(); }
  std::unique_ptr<core::Lookup> look_up(const core::HostAndPort& /*target*/) override {
    throw std::runtime_error("a client on DPDK takes a broker by its IPv4 address");
  }
  std::unique_ptr<core::Link> connect(const core::SocketAddress& address, const std::string& /*host*/,
                                      core::LinkId id) override {
    return stack_->connect(address, id, gathered_);
  }

  const links::SystemClock clock_;
  const std::shared_ptr<DpdkStack> stack_;
  const core::Duration spin_;
  DpdkStack::Ready gathered_;  // by any client's polls
  DpdkStack::Ready given_;
};

}  // namespace
}  // namespace detail

dpdk::Port::Port(const PortOptions& options) : fork_generation_(mx::fork_generation()) {
  if (options.prefix_length > 32) throw std::runtime_error("the port's prefix length is 32 at most");
  if (options.vlan > 4094) throw std::runtime_error("the port's VLAN is 4094 at most");
  if (options.mtu < 576) throw std::runtime_error("the port's MTU is 576 at least");
  const mx::SignalsBlocked blocked;  // for DPDK's threads
  // Never freed in a forked child, where that would stop the parent's device.
  stack_.reset(new detail::DpdkStack(options), [generation = fork_generation_](const detail::DpdkStack* stack) {
    if (generation == mx::fork_generation()) delete stack;
  });
}

PolledClient dpdk::Port::make_client(std::uint32_t peer_type, const ClientOptions& options) {
  if (fork_generation_ != mx::fork_generation()) throw UsedAfterFork();
  if (options.tls) throw std::invalid_argument("a client on DPDK has no TLS");
  ClientOptions own = options;
  own.shared_memory = false;
  return {peer_type, own, std::make_unique<detail::DpdkPlatform>(stack_, core::duration_of(options.busy_poll))};
}

std::string dpdk::Port::description() const { return stack_->description(); }

}  // namespace multiplexer
