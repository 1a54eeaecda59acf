// The load generator on the SDK's DPDK library: its links for the raw runs, and its clients. Generator thread only.
#include <fmt/core.h>

#include <stdexcept>

#include "bench/libraries/library.h"
#include "client/dpdk/stack.h"

namespace mxbench {
namespace {

namespace core = multiplexer::core;

multiplexer::dpdk::PortOptions port_options(const DpdkOptions& options) {
  return {options.eal_arguments, options.local_address, options.prefix_length};
}

class DpdkLink final : public Link {
 public:
  explicit DpdkLink(const DpdkOptions& options) : stack_(port_options(options)) {}

  Id connect(const Address& address) override {
    const std::string failure = fmt::format("cannot connect to {}:{} over DPDK: ", address.host, address.port);
    const auto remote = core::SocketAddress::parse({address.host, address.port});
    if (!remote) throw std::runtime_error(failure + "give an IPv4 address");
    core::Link& link = *streams_.emplace_back(stack_.connect(*remote, streams_.size() + 1, ready_)).link;
    for (const auto start = Clock::now(); link.establish() != core::Transfer::kDone; stack_.poll(Clock::now())) {
      if (!link.error().empty()) throw std::runtime_error(failure + link.error());
      if (Clock::now() - start > std::chrono::seconds(10)) throw std::runtime_error(failure + "no answer");
    }
    return static_cast<Id>(streams_.size() - 1);
  }

  std::size_t send(Id id, std::string_view bytes) override {
    iovec part{const_cast<char*>(bytes.data()), bytes.size()};
    return checked(id, streams_[id].link->write({&part, 1})).bytes;
  }

  std::size_t receive(Id id, std::span<char> buffer) override {
    const core::Transfer transfer = checked(id, streams_[id].link->read(buffer));
    streams_[id].has_input = transfer.status == core::Transfer::kDone;
    return transfer.bytes;
  }

  std::span<const Id> poll() override {
    std::erase_if(readable_, [this](Id id) { return !streams_[id].has_input || streams_[id].muted; });
    stack_.poll(Clock::now());
    for (const core::Readiness& readiness : ready_) {
      const auto id = static_cast<Id>(readiness.link - 1);
      if (readiness.readable && !streams_[id].muted && !std::exchange(streams_[id].has_input, true))
        readable_.push_back(id);
    }
    ready_.clear();
    return readable_;
  }

  void mute(Id id) override { streams_[id].muted = true; }

 private:
  struct Stream {
    explicit Stream(std::unique_ptr<core::Link> made) : link(std::move(made)) {}

    std::unique_ptr<core::Link> link;
    bool has_input = false;
    bool muted = false;
  };

  core::Transfer checked(Id id, core::Transfer transfer) const {
    if (transfer.status == core::Transfer::kEnded) throw std::runtime_error(streams_[id].link->error());
    return transfer;
  }

  multiplexer::detail::DpdkStack stack_;
  multiplexer::detail::DpdkStack::Ready ready_;
  std::vector<Stream> streams_;
  std::vector<Id> readable_;
};

}  // namespace

std::unique_ptr<Link> make_dpdk_link(const DpdkOptions& options) { return std::make_unique<DpdkLink>(options); }

PolledClientMaker make_dpdk_clients(const DpdkOptions& options) {
  return [port = multiplexer::dpdk::Port(port_options(options))](std::uint32_t peer_type) mutable {
    return port.make_client(peer_type);
  };
}

}  // namespace mxbench
