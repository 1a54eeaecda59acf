// The backend of --transport auto, io_uring and epoll: the listeners, and the choice between the two. Main thread.
#include "control/backend.h"
#include "control/log/log.h"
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

class KernelBackend final : public Backend {
 public:
  KernelBackend(const ListenOptions& listen, KernelTransport choice) {
    dataplane::SocketTransport::Listeners listeners;
    listeners[0] = dataplane::listen_on(listen.plain.first, listen.plain.second);
    if (listen.tls) listeners[1] = dataplane::listen_on(listen.tls->first, listen.tls->second);
    for (const auto& listener : listeners) {
      if (listener) addresses_.push_back(dataplane::local_address(listener.get()));
    }

    try {
      if (choice != KernelTransport::kEpoll) make_all("io_uring", dataplane::make_uring_transport, listen.shards);
    } catch (const std::system_error& error) {
      const std::string cause =
          fmt::format("cannot use io_uring ({}): {}", error.what(), explain_uring_failure(error.code().value()));
      if (choice == KernelTransport::kUring) throw std::runtime_error(cause + "; or give --transport epoll");
      log::warning("{}; falling back to epoll", cause);
    }
    if (name_.empty()) make_all("epoll", dataplane::make_epoll_transport, listen.shards);

    std::vector<dataplane::SocketTransport*> shards;
    for (const auto& transport : transports_) shards.push_back(transport.get());
    transports_.front()->accept_for(std::move(listeners), std::move(shards));
  }

  std::string description() const override { return name_; }
  proto::SocketAddress address(dataplane::Listener listener) const override {
    return addresses_.at(static_cast<std::size_t>(listener));
  }
  std::unique_ptr<dataplane::Transport> make_transport(unsigned shard) override {
    return std::move(transports_.at(shard));
  }

 private:
  void make_all(const char* name, std::unique_ptr<dataplane::SocketTransport> (*make)(), unsigned shards) {
    transports_.clear();
    while (transports_.size() < shards) transports_.push_back(make());
    name_ = name;
  }

  std::string name_;
  std::vector<proto::SocketAddress> addresses_;  // by Listener
  std::vector<std::unique_ptr<dataplane::SocketTransport>> transports_;
};

}  // namespace

std::unique_ptr<Backend> make_kernel_backend(const ListenOptions& listen, KernelTransport transport) {
  return std::make_unique<KernelBackend>(listen, transport);
}

}  // namespace mx::control
