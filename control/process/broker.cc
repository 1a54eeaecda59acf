#include "control/process/broker.h"

#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "control/core/controller.h"
#include "control/core/replace_file.h"
#include "control/monitor/health.h"
#include "control/monitor/monitor.h"
#include "control/process/event_loop.h"
#include "control/process/host.h"
#include "control/process/network.h"
#include "dataplane/shard/shard.h"

namespace mx::control {
namespace {

using dataplane::Listener;

constexpr Duration kPulseInterval = std::chrono::milliseconds(100);

// For a thread that is stuck, as in a write to a dead disk. Only signal-safe calls, and none that can block.
void exit_within(Duration time) {
  std::signal(SIGALRM, [](int) { _exit(1); });
  alarm(std::min<std::int64_t>(std::chrono::ceil<std::chrono::seconds>(time).count(), INT32_MAX));
}

Policy with_descriptor_limit(Policy policy, const Options& options) {
  const std::uint64_t limit = raise_descriptor_limit();
  const std::uint64_t own_use = 48 + 2 * options.settings.shards;  // its ring and its doorbell
  if (!options.dpdk) policy.crowded_from_connections = std::max(limit / 2, limit - std::min(limit, own_use));
  return policy;
}

class Broker {
 public:
  Broker(const Options& options, const std::shared_ptr<const LoadedRules>& rules)
      : options_(options),
        shared_(options.settings, clock_),
        network_(options),
        controller_(shared_, loop_, with_descriptor_limit(options.policy, options), rules, proto::read_rules_bytes,
                    [] { exit_within(kTimeToExit); }) {
    for (unsigned index = 0; index < options.settings.shards; ++index) {
      shards_.emplace_back(shared_, index, network_.transport(index), rules->table);
    }
  }

  ~Broker() {
    monitor_.reset();
    if (running_shards_ > 0) controller_.context().shards.tell_all(dataplane::Quit{});  // the start failed
    threads_.clear();
    loop_.stop_workers();
  }

  void run() {
    start_watchdog();
    pulse();
    loop_.every(kPulseInterval, [this] { pulse(); });
    start_monitor();
    for (unsigned index = 0; index < shards_.size(); ++index) start_shard(index);
    announce();
    loop_.run([this] { controller_.take_notices(); }, [this](int signal) { signal == SIGHUP ? reload() : stop(); });
    if (network_.tls() != nullptr) network_.tls()->log_failures();
  }

 private:
  static constexpr Duration kTimeToExit = std::chrono::seconds(10);

  void pulse() {
    controller_.context().status.change([&](Status& status) { status.next_turn_due = clock_.now() + kPulseInterval; });
  }

  void start_watchdog() {
    std::uint64_t timeout_us = 0;
    if (sd_watchdog_enabled(0, &timeout_us) <= 0) return;
    loop_.every(std::chrono::microseconds(timeout_us) / 4, [this] {
      if (shards_are_turning(shared_, kStalledAfter)) sd_notify(0, "WATCHDOG=1");
    });
  }

  void start_monitor() {
    if (!options_.monitor_address) return;
    monitor_.emplace(*options_.monitor_address,
                     Monitor::Sources{controller_.context(), std::bind_front(&EventLoop::post, &loop_),
                                      std::bind_front(&Network::figures, &network_)});
    log::info("monitoring on {}", monitor_->address());
    if (!options_.monitor_port_file.empty()) replace_file(options_.monitor_port_file, monitor_->address() + "\n");
  }

  void start_shard(unsigned index) {
    const std::vector<unsigned>& cpus = options_.cpus;
    const bool is_pinned = !cpus.empty() && (index < options_.listen.shards || index < cpus.size());
    const std::vector<unsigned> own_cpus = allowed_cpus();
    if (is_pinned) run_only_on({cpus[index % cpus.size()]});  // the thread inherits it
    threads_.emplace_back([this, index] {
      pthread_setname_np(pthread_self(), fmt::format("mx-shard{}", index).c_str());
      shards_[index].run();
      loop_.post([this] {
        if (--running_shards_ == 0) controller_.finish([this] { loop_.end(); });
      });
    });
    ++running_shards_;
    if (is_pinned) run_only_on(own_cpus);
  }

  void announce() {
    for (const auto& backend : network_.backends()) {
      const proto::SocketAddress address = backend->address(Listener::kPlain);
      log::info("listening on {} with {}", address.to_string(), backend->description());
      warn_if_open(address);
    }
    if (network_.tls() != nullptr) announce_tls();
    log::info("mxd {} is serving as id={}, shards: {}", MX_VERSION, shared_.settings.broker_id, shards_.size());
    const std::string address = network_.backends().front()->address(Listener::kPlain).to_string();
    if (!options_.port_file.empty()) replace_file(options_.port_file, address + "\n");
    sd_notify(0, "READY=1");
  }

  void announce_tls() {
    const proto::SocketAddress address = network_.backends().front()->address(Listener::kTls);
    log::info("listening on {} for TLS", address.to_string());
    if (options_.tls_files.client_ca.empty()) warn_if_open(address);
    if (!options_.tls_port_file.empty()) replace_file(options_.tls_port_file, address.to_string() + "\n");
    loop_.every(std::chrono::seconds(1), [this] { network_.tls()->log_failures(); });
  }

  void warn_if_open(const proto::SocketAddress& address) {
    if (address.ip.is_loopback() || controller_.context().rules->table->enforces_access()) return;
    log::warning("anyone who can reach {} may connect as any peer type: set allow_from or token_sha256 in the rules",
                 address.to_string());
  }

  void reload() {
    if (controller_.context().stopping) return;
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%jd",
               std::intmax_t{clock_.now().time_since_epoch() / std::chrono::microseconds(1)});
    if (network_.tls() != nullptr) network_.tls()->reload(loop_);
    controller_.reload_rules([](const multiplexer::RulesStatus& status) {
      if (!status.reloaded() && !status.has_error()) log::info("the rules file has not changed");
      sd_notify(0, "READY=1");
    });
  }

  void stop() {
    sd_notify(0, "STOPPING=1");
    if (!controller_.context().stopping) exit_within(options_.policy.drain_time + kTimeToExit);
    controller_.stop();
  }

  const Options& options_;
  dataplane::SystemClock clock_;
  dataplane::SharedState shared_;
  Network network_;
  EventLoop loop_{shared_};
  Controller controller_;
  std::deque<dataplane::Shard> shards_;
  std::vector<std::jthread> threads_;
  unsigned running_shards_ = 0;
  std::optional<Monitor> monitor_;
};

}  // namespace

void run_broker(const Options& options, const std::shared_ptr<const LoadedRules>& rules) {
  Broker(options, rules).run();
  log::info("stopped");
}

}  // namespace mx::control
