#include "control/process/network.h"

namespace mx::control {

void Network::check(const Options& options) {
  if (!options.dpdk) return;
#ifdef MX_HAVE_DPDK
  check_dpdk_options(options.listen, *options.dpdk);
#else
  throw std::runtime_error("this mxd was built without DPDK: install libdpdk-dev and build it with -Ddpdk=enabled");
#endif
}

Network::Network(const Options& options) {
  check(options);
  if (options.listen.tls) tls_ = std::make_unique<TlsKeeper>(options.tls_files, options.settings);
  if (!options.dpdk) {
    add(make_kernel_backend(options.listen, options.kernel_transport), options.listen.shards);
    return;
  }
#ifdef MX_HAVE_DPDK
  add(make_dpdk_backend(options.listen, *options.dpdk), options.listen.shards);
  if (options.kernel_address) add(make_kernel_backend({.plain = *options.kernel_address}, KernelTransport::kAuto), 1);
#endif
}

void Network::add(std::unique_ptr<Backend> backend, unsigned shards) {
  Backend& added = *backends_.emplace_back(std::move(backend));
  for (unsigned shard = 0; shard < shards; ++shard) {
    std::unique_ptr<dataplane::Transport> transport = added.make_transport(shard);
    transports_.push_back(tls_ && backends_.size() == 1 ? tls_->wrap(std::move(transport)) : std::move(transport));
  }
}

NetworkFigures Network::figures() const {
  NetworkFigures figures{.more = backends_.front()->metrics()};
  for (const auto& transport : transports_) figures.accept_failures += transport->accept_failures();
  if (tls_) tls_->add_metrics(figures.more);
  return figures;
}

}  // namespace mx::control
