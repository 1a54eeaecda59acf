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
dataplane::ZeroCopyOptions zero_copy_of_a_shard(const dataplane::Settings& settings) {
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  return {.max_locked_bytes = locked.rlim_cur / 2 / settings.shards,
          .max_kept_bytes = std::min<std::size_t>(settings.max_memory_bytes / 16 / settings.shards, 64 * proto::kMiB)};
}

class KernelBackend final : public Backend {
 public:
  KernelBackend(const ListenOptions& listen, KernelTransport choice, dataplane::SharedState& shared) {
    dataplane::SocketTransport::Listeners listeners;
    if (listen.plain) listeners[0] = dataplane::listen_on(listen.plain->first, listen.plain->second);
    if (listen.tls) listeners[1] = dataplane::listen_on(listen.tls->first, listen.tls->second);
    for (const auto& listener : listeners) {
      addresses_.push_back(listener ? std::optional(dataplane::local_address(listener.get())) : std::nullopt);
    }

    const auto make_uring = [&](unsigned shard) {
      const dataplane::ZeroCopyOptions zero_copy = zero_copy_of_a_shard(shared.settings);
      zero_copy_counters_.push_back(zero_copy.counters);
      return dataplane::make_uring_transport(shared.shards[shard].pool, zero_copy);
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
  std::optional<proto::SocketAddress> address(dataplane::Listener listener) const override {
    return addresses_.at(static_cast<std::size_t>(listener));
  }
  std::unique_ptr<dataplane::Source> make_source(unsigned shard) override { return std::move(transports_.at(shard)); }

  std::vector<BackendMetric> metrics() const override {
    using Counters = dataplane::ZeroCopyCounters;
    const auto sum = [&](dataplane::Counter Counters::*counter) {
      double total = 0;
      for (const auto& shard : zero_copy_counters_) total += static_cast<double>((*shard.*counter).get());
      return total;
    };
    const auto sends = [&](const char* result, dataplane::Counter Counters::*counter) {
      return BackendMetric{"mx_zero_copy_sends_total",
                           "Large sends that were meant for SEND_ZC, by their result.",
                           {{"result", result}},
                           sum(counter)};
    };
    return {
        sends("not_copied", &Counters::not_copied),
        sends("copied", &Counters::copied),
        sends("refused", &Counters::refused),
        sends("over_limit", &Counters::over_limit),
        {"mx_zero_copy_sent_bytes_total",
         "Bytes that the kernel sent without a copy.",
         {},
         sum(&Counters::not_copied_bytes)},
        {"mx_zero_copy_kept_bytes", "Memory that the kernel still sends from.", {}, sum(&Counters::kept_bytes)},
    };
  }

 private:
  template <typename Make>
  void make_all(const char* name, Make make, unsigned shards) {
    transports_.clear();
    while (transports_.size() < shards) transports_.push_back(make(transports_.size()));
    name_ = name;
  }

  std::string name_;
  std::vector<std::optional<proto::SocketAddress>> addresses_;  // by Listener
  std::vector<std::unique_ptr<dataplane::SocketTransport>> transports_;
  std::vector<std::shared_ptr<const dataplane::ZeroCopyCounters>> zero_copy_counters_;
};

}  // namespace

std::unique_ptr<Backend> make_kernel_backend(const ListenOptions& listen, KernelTransport transport,
                                             dataplane::SharedState& shared) {
  return std::make_unique<KernelBackend>(listen, transport, shared);
}

std::unique_ptr<dataplane::Source> make_bare_kernel_source(dataplane::BlockPool& pool) {
  try {
    return dataplane::make_uring_transport(pool);
  } catch (const std::system_error&) {
    return dataplane::make_epoll_transport();
  }
}

}  // namespace mx::control
