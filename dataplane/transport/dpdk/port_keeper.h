// The thread that starts a port, runs its driver's timers, resets it when the driver asks, and does so for a bond's
// members.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "dataplane/counter.h"
#include "dataplane/transport/dpdk/device_gate.h"

namespace mx::dataplane::dpdk {

// A driver asks after a host's maintenance, a reset of the physical function, or a missed keep-alive (ena, iavf,
// ixgbevf). The shards' TCP stacks stay as they are, so connections see only a pause.
class PortKeeper {
 public:
  // Both are called on the keeper's thread. The first returns the step that failed and why, or nothing.
  using Start = std::function<std::string()>;
  using Report = std::function<void(const std::string& news)>;

  // Waits for the first start, and throws std::runtime_error with its text if it fails.
  PortKeeper(std::uint16_t port, const std::vector<std::uint16_t>& members, Start start, Report report);
  PortKeeper(const PortKeeper&) = delete;
  ~PortKeeper();

  // Any thread.
  DeviceGate& gate() const { return gate_; }
  unsigned members_up() const { return static_cast<unsigned>(members_up_.get()); }
  std::uint64_t resets() const { return resets_.get(); }
  // Counts the times after which the network may no longer know the way to us.
  std::uint64_t path_changes() const { return path_changes_.get(); }

 private:
  struct Member {
    explicit Member(std::uint16_t port) : port(port) {}

    const std::uint16_t port;
    std::atomic<bool> reset_wanted{false};
    bool is_up = false;
    bool is_in_bond = true;
    // Of a reset that fails.
    std::string failure;
    std::chrono::milliseconds interval{};
    std::chrono::steady_clock::time_point next_try;
  };

  void stop_hearing_requests();
  void keep(const std::stop_token& stop);
  void reset(const std::stop_token& stop);
  std::string restart();
  void watch_members();
  void reset(Member& member, const std::stop_token& stop);
  std::string restart(Member& member, const std::stop_token& stop);

  const std::uint16_t port_;
  std::deque<Member> members_;
  const Start start_;
  const Report report_;
  std::atomic<bool> reset_wanted_{false};
  mutable DeviceGate gate_;
  bool members_changed_ = false;
  Counter resets_;
  Counter members_up_;
  Counter path_changes_;
  std::jthread thread_;
};

}  // namespace mx::dataplane::dpdk
