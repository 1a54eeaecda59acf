#include "dataplane/transport/dpdk/port_keeper.h"

#include <fmt/core.h>
#include <pthread.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_timer.h>

#include <algorithm>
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

bool has_link(std::uint16_t port) {
  rte_eth_link link{};
  return rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

}  // namespace

PortKeeper::PortKeeper(std::uint16_t port, const std::vector<std::uint16_t>& members, Start start, Report report)
    : port_(port), members_(members.begin(), members.end()), start_(std::move(start)), report_(std::move(report)) {
  rte_eth_dev_callback_register(port_, RTE_ETH_EVENT_INTR_RESET, on_reset_request, &reset_wanted_);
  for (Member& member : members_) {  // a bond does not pass their requests on
    rte_eth_dev_callback_register(member.port, RTE_ETH_EVENT_INTR_RESET, on_reset_request, &member.reset_wanted);
  }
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
    stop_hearing_requests();
    throw std::runtime_error(failure);
  }
}

PortKeeper::~PortKeeper() { stop_hearing_requests(); }

void PortKeeper::stop_hearing_requests() {
  stop_hearing_reset_requests(port_, reset_wanted_);
  for (Member& member : members_) stop_hearing_reset_requests(member.port, member.reset_wanted);
}

void PortKeeper::keep(const std::stop_token& stop) {
  for (Member& member : members_) member.is_up = has_link(member.port);
  while (rest(stop, kKeeperTick)) {
    watch_members();
    if (rte_lcore_id() != LCORE_ID_ANY) rte_timer_manage();  // it does nothing unless a driver has set timers up
    if (reset_wanted_) reset(stop);
    for (Member& member : members_) {
      if (member.reset_wanted || !member.is_in_bond) reset(member, stop);
    }
  }
}

// The driver changes over by itself and tells nobody, the switches included. The path counts as changed a tick later,
// by when the driver has seen it too.
void PortKeeper::watch_members() {
  if (std::exchange(members_changed_, false)) path_changes_.add();
  for (Member& member : members_) {
    const bool is_up = member.is_in_bond && has_link(member.port);
    if (std::exchange(member.is_up, is_up) == is_up) continue;
    members_changed_ = true;
    report_(fmt::format("has the link of its member, port {}, {}", member.port, is_up ? "up" : "down"));
  }
  members_up_.set(std::ranges::count_if(members_, &Member::is_up));
}

// One try. A bond starts only if all its members do, so it is not restarted: the member is reset outside it, and the
// others carry the traffic for however long that takes.
void PortKeeper::reset(Member& member, const std::stop_token& stop) {
  if (std::chrono::steady_clock::now() < member.next_try) return;
  if (member.failure.empty()) report_(fmt::format("resets its member, port {}, at its driver's request", member.port));
  const std::string failure = restart(member, stop);
  if (stop.stop_requested()) return;
  const bool is_news = std::exchange(member.failure, failure) != failure;
  if (failure.empty()) {
    member.interval = {};
    resets_.add();
    return report_(fmt::format("has its member, port {}, back after its reset", member.port));
  }
  if (is_news)
    report_(fmt::format("has a member, port {}, that failed to {}, and is tried again", member.port, failure));
  member.interval = std::clamp(2 * member.interval, kKeeperTick, kLongestResetInterval);
  member.next_try = std::chrono::steady_clock::now() + member.interval;
}

std::string PortKeeper::restart(Member& member, const std::stop_token& stop) {
  const auto change_bond = [&](auto change) {
    if (!gate_.close(stop)) return false;
    const bool has_changed = change(port_, member.port);
    members_changed_ |= has_changed;
    gate_.open();
    return has_changed;
  };
  if (member.is_in_bond) {
    if (!change_bond(take_out_of_bond)) return "leave the bond";
    member.is_in_bond = false;
    path_changes_.add();  // now, since a reset can take seconds
  }
  if (const int error = rte_eth_dev_reset(member.port); error != 0 && error != -ENOTSUP) {
    return fmt::format("reset: {}", rte_strerror(-error));
  }
  member.reset_wanted = false;  // this also answers what was asked meanwhile
  member.is_in_bond = change_bond(put_into_bond);
  return member.is_in_bond ? "" : "join the bond";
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
