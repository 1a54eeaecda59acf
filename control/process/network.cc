#include "control/process/network.h"

#include "dataplane/transport/source_set.h"

namespace mx::control {

void Network::check(const Options& options) {
  if (!options.dpdk) return;
#ifdef MX_HAVE_DPDK
  check_dpdk_options(options.listen, *options.dpdk);
#else
  throw std::runtime_error("this mxd was built without DPDK: install libdpdk-dev and build it with -Ddpdk=enabled");
#endif
}

Network::Network(const Options& options, dataplane::SharedState& shared) {
  check(options);
  const unsigned shards = options.listen.shards;
  if (options.listen.tls) tls_ = std::make_unique<TlsKeeper>(options.tls_files, shared);
  if (!options.dpdk) backends_.push_back(make_kernel_backend(options.listen, options.kernel_transport, shared));
#ifdef MX_HAVE_DPDK
  if (options.dpdk) backends_.push_back(make_dpdk_backend(options.listen, *options.dpdk, shared));
#endif
  if (options.kernel_address) {
    backends_.push_back(
        make_kernel_backend({.plain = *options.kernel_address, .shards = shards}, KernelTransport::kAuto, shared));
  }
  set_up_shared_memory(options, shared);
  for (unsigned shard = 0; shard < shards; ++shard) {
    std::vector<std::unique_ptr<dataplane::Source>> sources;
    for (const auto& backend : backends_) sources.push_back(backend->make_source(shard));
    if (shared_memory_ && options.dpdk && !options.kernel_address)
      sources.push_back(make_bare_kernel_source(shared.shards[shard].pool));
    auto* const kernel = dynamic_cast<dataplane::SocketTransport*>(sources.back().get());
    std::unique_ptr<dataplane::Transport> transport = dataplane::combine(std::move(sources));
    if (tls_) transport = tls_->wrap(std::move(transport), shared.shards[shard].pool);
    if (shared_memory_) transport = shared_memory_->wrap(shard, std::move(transport), *kernel);
    transports_.push_back(std::move(transport));
  }
}

// A host may forbid Unix sockets. That ends the broker only if it was given a path for one.
void Network::set_up_shared_memory(const Options& options, dataplane::SharedState& shared) {
  try {
    if (!options.no_shared_memory) shared_memory_.emplace(options.shared_memory_socket, shared);
  } catch (const std::runtime_error& error) {
    if (!options.shared_memory_socket.empty()) throw;
    log::warning("peers on this host stay on TCP: {}", error.what());
  }
}

NetworkFigures Network::figures() const {
  NetworkFigures figures;
  for (const auto& backend : backends_) std::ranges::move(backend->metrics(), std::back_inserter(figures.more));
  for (const auto& transport : transports_) figures.accept_failures += transport->accept_failures();
  if (tls_) tls_->add_metrics(figures.more);
  if (shared_memory_) shared_memory_->add_metrics(figures.more);
  return figures;
}

}  // namespace mx::control
