// The backend of --transport auto, io_uring and epoll: the listeners, and the choice between the two. Main thread.
#include <sys/resource.h>

#include "control/backend.h"
#include "control/log/log.h"
#include "dataplane/shard/shared_state.h"
#include "dataplane/transport/epoll/epoll_transport.h"
#include "dataplane/transport/kernel/sockets.h"
#include "dataplane/transport/uring/uring_transport.h"

namespace mx::control {
namespace {

const char* explain_uring_failure(int error) {
  switch (error) {
    case EPERM:
    case EACCES:
    case ENOSYS:
      return "it is forbidden here, by seccomp or kernel.io_uring_disabled, or the kernel lacks it";
    case EINVAL:
      return "it needs Linux 6.1 or later";
    case ENOMEM:
      return "raise the limit on locked memory (ulimit -l)";
    default:
      return "see `mxcontrol doctor`";
  }
}

// Pages in flight count as locked memory of the user, whose other programs need some for their own rings.
std::size_t zero_copy_bytes_per_shard(const dataplane::Settings& settings) {
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  const std::size_t all_bytes = std::min<std::size_t>(locked.rlim_cur / 2, settings.max_memory_bytes / 16);
  return std::min<std::size_t>(all_bytes / settings.shards, 64 * proto::kMiB);
}

class KernelBackend final : public Backend {
 public:
  KernelBackend(const ListenOptions& listen, KernelTransport choice, dataplane::SharedState& shared) {
    dataplane::SocketTransport::Listeners listeners;
    listeners[0] = dataplane::listen_on(listen.plain.first, listen.plain.second);
    if (listen.tls) listeners[1] = dataplane::listen_on(listen.tls->first, listen.tls->second);
    for (const auto& listener : listeners) {
      if (listener) addresses_.push_back(dataplane::local_address(listener.get()));
    }

    const auto make_uring = [&](unsigned shard) {
      return dataplane::make_uring_transport(shared.shards[shard].pool, zero_copy_bytes_per_shard(shared.settings));
    };
    try {
      if (choice != KernelTransport::kEpoll) make_all("io_uring", make_uring, listen.shards);
    } catch (const std::system_error& error) {
      const std::string cause =
          fmt::format("cannot use io_uring ({}): {}", error.what(), explain_uring_failure(error.code().value()));
      if (choice == KernelTransport::kUring) throw std::runtime_error(cause + "; or give --transport epoll");
      log::warning("{}; falling back to epoll", cause);
    }
    if (name_.empty())
      make_all(
          "epoll", [](unsigned) { return dataplane::make_epoll_transport(); }, listen.shards);

    std::vector<dataplane::SocketTransport*> shards;
    for (const auto& transport : transports_) shards.push_back(transport.get());
    transports_.front()->accept_for(std::move(listeners), std::move(shards));
  }

  std::string description() const override { return name_; }
  proto::SocketAddress address(dataplane::Listener listener) const override {
    return addresses_.at(static_cast<std::size_t>(listener));
  }
  std::unique_ptr<dataplane::Source> make_source(unsigned shard) override { return std::move(transports_.at(shard)); }

 private:
  template <typename Make>
  void make_all(const char* name, Make make, unsigned shards) {
    transports_.clear();
    while (transports_.size() < shards) transports_.push_back(make(transports_.size()));
    name_ = name;
  }

  std::string name_;
  std::vector<proto::SocketAddress> addresses_;  // by Listener
  std::vector<std::unique_ptr<dataplane::SocketTransport>> transports_;
};

}  // namespace

std::unique_ptr<Backend> make_kernel_backend(const ListenOptions& listen, KernelTransport transport,
                                             dataplane::SharedState& shared) {
  return std::make_unique<KernelBackend>(listen, transport, shared);
}

std::unique_ptr<dataplane::Source> make_bare_kernel_source(dataplane::BlockPool& pool) {
  try {
    return dataplane::make_uring_transport(pool, 0);
  } catch (const std::system_error&) {
    return dataplane::make_epoll_transport();
  }
}

}  // namespace mx::control
