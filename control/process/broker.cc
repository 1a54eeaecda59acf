#include "control/process/broker.h"

#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "control/core/access.h"
#include "control/core/controller.h"
#include "control/core/replace_file.h"
#include "control/monitor/health.h"
#include "control/monitor/monitor.h"
#include "control/process/event_loop.h"
#include "control/process/host.h"
#include "control/process/memory_log.h"
#include "control/process/network.h"
#include "dataplane/shard/shard.h"

namespace mx::control {
namespace {

using dataplane::Listener;

constexpr Duration kPulseInterval = std::chrono::milliseconds(100);

// At the end of a stop, a file that takes nothing for this long is left as it is.
constexpr Duration kDiskPatience = std::chrono::milliseconds(1500);

// For a shard or a control thread that is stuck. Only signal-safe calls, and none that can block.
// It counts single seconds, so that a pause of the whole process takes only one of them.
void exit_within(Duration time) {
  static std::atomic<std::int64_t> seconds_left;
  seconds_left = std::chrono::ceil<std::chrono::seconds>(time).count();
  std::signal(SIGALRM, [](int) {
    if (--seconds_left <= 0) _exit(1);
    alarm(1);
  });
  alarm(1);
}

Policy with_descriptor_limit(Policy policy, const Options& options, const Network& network) {
  const std::uint64_t limit = raise_descriptor_limit();
  // A shard has its io_uring, its doorbell and its Unix socket.
  const std::uint64_t own_use = 48 + 3 * options.settings.shards + network.other_descriptors();
  if (!options.dpdk) policy.crowded_from_connections = std::max(limit / 2, limit - std::min(limit, own_use));
  return policy;
}

class Broker {
 public:
  Broker(const Options& options, const std::shared_ptr<const LoadedRules>& rules)
      : options_(options),
        shared_(options.settings, clock_),
        network_(options, shared_),
        controller_(shared_, loop_, with_descriptor_limit(options.policy, options, network_), rules,
                    proto::read_rules_bytes, [] { exit_within(kTimeToExit); }) {
    for (unsigned index = 0; index < options.settings.shards; ++index) {
      shards_.emplace_back(shared_, index, network_.transport(index), rules->table);
    }
  }

  // Returns the exit status, or ends the process with it rather than wait for a worker.
  int run() {
    int status = 0;
    try {
      serve();
    } catch (const std::runtime_error& error) {
      log::error("{}", error.what());
      status = 1;
    }
    monitor_.reset();
    if (running_shards_ > 0) controller_.context().shards.tell_all(dataplane::Quit{});  // the start failed
    threads_.clear();
    if (status == 0) log::info("stopped");
    if (loop_.stop_workers()) return status;
    log::flush_for_exit();
    _exit(status);
  }

 private:
  static constexpr Duration kTimeToExit = std::chrono::seconds(10);

  void serve() {
    start_watchdog();
    pulse();
    loop_.every(kPulseInterval, [this] { pulse(); });
    start_memory_log(controller_.context(), options_.memory_log_every);
    start_monitor();
    for (unsigned index = 0; index < shards_.size(); ++index) start_shard(index);
    announce();
    loop_.run([this] { controller_.take_notices(); }, [this](int signal) { signal == SIGHUP ? reload() : stop(); });
    if (network_.tls() != nullptr) network_.tls()->log_failures();
  }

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
    write_port_file(options_.monitor_port_file, monitor_->address());
  }

  // In order, and by a worker, so that a disk that hangs holds up no signal. A failure ends the broker.
  void write_port_file(const std::string& path, const std::string& address) {
    if (path.empty()) return;
    loop_.offload(Lane::kFiles, [path, address]() -> Task {
      try {
        replace_file(path, address + "\n");
        return nullptr;
      } catch (const std::system_error&) {
        return [failure = std::current_exception()] { std::rethrow_exception(failure); };
      }
    });
  }

  void start_shard(unsigned index) {
    const std::vector<unsigned>& cpus = options_.cpus;
    const bool is_pinned = !cpus.empty();
    const std::vector<unsigned> own_cpus = allowed_cpus();
    if (is_pinned) run_only_on({cpus[index % cpus.size()]});  // the thread inherits it
    threads_.emplace_back([this, index] {
      pthread_setname_np(pthread_self(), fmt::format("mx-shard{}", index).c_str());
      shards_[index].run();
      loop_.post([this] {
        if (--running_shards_ == 0) finish_files();
      });
    });
    ++running_shards_;
    if (is_pinned) run_only_on(own_cpus);
  }

  // Waits for the recording while it makes progress, but not beyond the stop's deadline.
  void finish_files() {
    controller_.finish([this] { loop_.end(); });
    stop_deadline_ = std::max(stop_deadline_, clock_.now() + kDiskPatience);
    exit_within(stop_deadline_ - clock_.now() + kTimeToExit);
    await_files(controller_.recording_progress(), clock_.now());
  }

  void await_files(std::uint64_t progress, Instant progressed) {
    if (clock_.now() >= std::min(progressed + kDiskPatience, stop_deadline_)) {
      log::error("the stop waits no longer for the disk: the recording or --peers-file lacks its end");
      return loop_.end();
    }
    loop_.after(kPulseInterval, [this, progress, progressed] {
      const std::uint64_t by_now = controller_.recording_progress();
      await_files(by_now, by_now == progress ? progressed : clock_.now());
    });
  }

  void announce() {
    for (const auto& backend : network_.backends()) {
      if (const std::optional<proto::SocketAddress> address = backend->address(Listener::kPlain)) {
        log::info("listening on {} with {}", address->to_string(), backend->description());
        warn_if_open(*address);
      } else {
        log::info("taking only TLS with {}", backend->description());
      }
    }
    if (network_.tls() != nullptr) announce_tls();
    log::info("mxd {} is serving as id={}, shards: {}", MX_VERSION, shared_.settings.broker_id, shards_.size());
    const Listener first = options_.listen.plain ? Listener::kPlain : Listener::kTls;
    write_port_file(options_.port_file, network_.backends().front()->address(first).value().to_string());
    loop_.offload(Lane::kFiles, []() -> Task { return [] { sd_notify(0, "READY=1"); }; });
  }

  void announce_tls() {
    const proto::SocketAddress address = network_.backends().front()->address(Listener::kTls).value();
    log::info("listening on {} for TLS", address.to_string());
    if (options_.tls_files.client_ca.empty()) warn_if_open(address);
    write_port_file(options_.tls_port_file, address.to_string());
    loop_.every(std::chrono::seconds(1), [this] { network_.tls()->log_failures(); });
    if (const Duration interval = options_.policy.rules_check_interval; interval != Duration::zero())
      loop_.every(interval, [this] { network_.tls()->watch(loop_); });
  }

  void warn_if_open(const proto::SocketAddress& address) {
    const dataplane::RulesTable& rules = *controller_.context().rules->table;
    const std::string open = rules.enforces_access() ? names_of_open_types(rules) : "any peer type";
    if (address.ip.is_loopback() || open.empty()) return;
    log::warning("anyone who can reach {} may connect as {}: set allow_from or token_sha256 in the rules",
                 address.to_string(), open);
  }

  void reload() {
    log::reopen();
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
    if (!controller_.context().stopping) exit_within(options_.policy.longest_stop() + kTimeToExit);
    stop_deadline_ =
        clock_.now() + (controller_.context().stopping ? Duration::zero() : options_.policy.longest_stop());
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
  Instant stop_deadline_;
  std::optional<Monitor> monitor_;
};

}  // namespace

int run_broker(const Options& options, const std::shared_ptr<const LoadedRules>& rules) {
  return Broker(options, rules).run();
}

}  // namespace mx::control
