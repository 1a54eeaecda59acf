#include "dataplane/transport/dpdk/port_keeper.h"

#include <fmt/core.h>
#include <pthread.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_timer.h>

#include <bit>
#include <future>
#include <stdexcept>
#include <utility>

#include "dataplane/transport/dpdk/bond.h"
#include "dataplane/transport/dpdk/threads.h"

namespace mx::dataplane::dpdk {
namespace {

constexpr auto kKeeperTick = std::chrono::milliseconds(100);
constexpr auto kLongestResetInterval = std::chrono::milliseconds(3200);

// Returns false at a stop.
bool rest(const std::stop_token& stop, std::chrono::milliseconds time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

// On the driver's thread, from which the port must not be reset.
int on_reset_request(std::uint16_t /*port*/, rte_eth_event_type /*event*/, void* wanted, void* /*result*/) {
  *static_cast<std::atomic<bool>*>(wanted) = true;
  return 0;
}

void stop_hearing_reset_requests(std::uint16_t port, std::atomic<bool>& wanted) {
  while (rte_eth_dev_callback_unregister(port, RTE_ETH_EVENT_INTR_RESET, on_reset_request, &wanted) == -EAGAIN) {
    std::this_thread::yield();
  }
}

}  // namespace

PortKeeper::PortKeeper(std::uint16_t port, std::vector<std::uint16_t> members, Start start, Report report)
    : port_(port), members_(std::move(members)), start_(std::move(start)), report_(std::move(report)) {
  rte_eth_dev_callback_register(port_, RTE_ETH_EVENT_INTR_RESET, on_reset_request, &reset_wanted_);
  std::promise<std::string> started;
  std::future<std::string> result = started.get_future();
  thread_ = std::jthread([this, started = std::move(started)](const std::stop_token& stop) mutable {
    pthread_setname_np(pthread_self(), "mx-port");
    register_thread();  // ena puts its watchdog on the timers of the thread that starts it
    const std::string failure = start_();
    started.set_value(failure);
    if (failure.empty()) keep(stop);
    rte_thread_unregister();
  });
  if (const std::string failure = result.get(); !failure.empty()) {
    stop_hearing_reset_requests(port_, reset_wanted_);
    throw std::runtime_error(failure);
  }
}

PortKeeper::~PortKeeper() { stop_hearing_reset_requests(port_, reset_wanted_); }

void PortKeeper::keep(const std::stop_token& stop) {
  member_links_ = links_of(members_);
  while (rest(stop, kKeeperTick)) {
    watch_members();
    if (rte_lcore_id() != LCORE_ID_ANY) rte_timer_manage();  // it does nothing unless a driver has set timers up
    if (reset_wanted_) reset(stop);
  }
}

// The driver changes over by itself and tells nobody, the switches included. The path counts as changed a tick later,
// by when the driver has seen it too.
void PortKeeper::watch_members() {
  const std::uint64_t links = links_of(members_);
  const std::uint64_t changed = links ^ std::exchange(member_links_, links);
  if (std::exchange(members_changed_, changed != 0)) path_changes_.add();
  members_up_.set(std::popcount(links));
  for (std::size_t index = 0; index < members_.size(); ++index) {
    if ((changed >> index & 1U) == 0) continue;
    report_(fmt::format("has the link of its member, port {}, {}", members_[index],
                        (links >> index & 1U) != 0 ? "up" : "down"));
  }
}

void PortKeeper::reset(const std::stop_token& stop) {
  report_("is being reset, at its driver's request");
  if (!gate_.close(stop)) return;
  std::string reported;
  for (auto interval = kKeeperTick;; interval = std::min(2 * interval, kLongestResetInterval)) {
    const std::string failure = restart();
    if (failure.empty()) break;
    if (std::exchange(reported, failure) != failure) report_(fmt::format("failed to {}, and is tried again", failure));
    if (!rest(stop, interval)) return;
  }
  resets_.add();
  path_changes_.add();
  report_("runs again after its reset");
  gate_.open();
}

std::string PortKeeper::restart() {
  int error = rte_eth_dev_reset(port_);
  if (error == -ENOTSUP) error = rte_eth_dev_stop(port_);
  if (error != 0) return fmt::format("reset: {}", rte_strerror(-error));
  reset_wanted_ = false;  // this also answers what was asked meanwhile
  return start_();
}

}  // namespace mx::dataplane::dpdk
