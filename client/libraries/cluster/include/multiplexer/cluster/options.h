// The settings, the clock and the observer that the parts of a cluster node share. Any thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace multiplexer::cluster {

using Duration = std::chrono::nanoseconds;

// A node is known by its instance id at the brokers, so a restarted process is a new node.
using NodeId = std::uint64_t;

// Monotonic time since some fixed point. Tests pass one that they step.
using Clock = std::function<Duration()>;

// CLOCK_BOOTTIME: unlike steady_clock it counts a suspend, during which the other nodes' clocks run on.
Duration monotonic_now();

inline constexpr std::uint32_t kDefaultPartitions = 256;
inline constexpr std::uint32_t kMaxPartitions = 4096;  // every reconcile reads every lease of its group
inline constexpr std::size_t kMaxLeaseParallelism = 64;

struct ClusterOptions {
  Duration lease_ttl = std::chrono::seconds(10);
  Duration renew_interval = std::chrono::seconds(3);
  Duration member_ttl = std::chrono::seconds(10);
  Duration heartbeat_interval = std::chrono::seconds(3);
  Duration reconcile_interval = std::chrono::seconds(1);
  Duration route_refresh_interval = std::chrono::seconds(1);
  Duration forward_timeout = std::chrono::seconds(30);  // the deadline of a command that has none
  std::size_t max_in_flight_per_peer = 1024;
  Duration drain_timeout = std::chrono::seconds(10);
  std::size_t lease_parallelism = 16;  // leases taken or released by one request to the store
  Duration reconcile_timeout = std::chrono::minutes(1);
  std::size_t workers = 1;                   // handler threads for each lease group
  std::size_t max_queued_commands = 65'536;  // for each of a group's queues

  // Throws std::invalid_argument naming the setting.
  void validate() const;

  // How long a partition is served after a successful renewal was sent. The rest of the lease is for work in hand.
  Duration serving_time() const { return lease_ttl - renew_interval; }
  Duration read_interval() const {
    return reconcile_interval < route_refresh_interval ? reconcile_interval : route_refresh_interval;
  }
};

// One set of partitions, spread over a service's nodes. Names are 1 to 64 of A-Z a-z 0-9 _ . -
struct LeaseGroup {
  std::string service;
  std::string context;
  std::uint32_t partitions = kDefaultPartitions;

  // Throws std::invalid_argument naming the field.
  void validate() const;
};

struct RenewalRound {
  LeaseGroup group;
  NodeId node = 0;
  std::size_t leases = 0;  // held at any time since the round before
  std::size_t lost = 0;    // of those: taken by another node, or not renewed within serving_time()
  std::size_t failed = 0;  // of those: the store did not answer
  Duration duration{};
};

// Called from the library's threads, several at once. What they throw is discarded.
struct Observer {
  std::function<void(const RenewalRound&)> on_renewal;
  // A failure that the library retries by itself. Without a callback it goes to the SDK's log.
  std::function<void(const std::string&)> on_error;

  void error(const std::string& text) const noexcept;
};

}  // namespace multiplexer::cluster
