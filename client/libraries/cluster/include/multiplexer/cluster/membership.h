// One node's membership of its service: one heartbeat and one read an interval, shared by all its lease groups.
// Any thread; start() adds a thread for each of the two.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "multiplexer/cluster/lease_store.h"

namespace multiplexer::cluster {

class Ticker;

struct MemberView {
  std::vector<Member> members;
  Duration read_at{};
};

class ServiceMembership {
 public:
  // Throws std::invalid_argument for a bad name or option. The store must outlive the membership.
  ServiceMembership(LeaseStore& store, std::string service, NodeId node, std::string name, ClusterOptions options = {},
                    Observer observer = {}, Clock clock = monotonic_now);
  ~ServiceMembership();

  void start();
  // Ends the threads and removes the node's record.
  void stop();

  // The steps that start() repeats, for a program that drives them itself. False, and reported, when the store failed.
  bool heartbeat();
  bool read();

  // The last read; null before the first.
  std::shared_ptr<const MemberView> view() const;

  LeaseStore& store() const { return store_; }
  const std::string& service() const { return service_; }
  NodeId node() const { return node_; }
  const ClusterOptions& options() const { return options_; }
  const Observer& observer() const { return observer_; }
  const Clock& clock() const { return clock_; }

 private:
  friend class PartitionOwnership;

  // `on_change` is called, under the membership's lock, after a read that differs from the one before.
  void join_group(const LeaseGroup& group, std::function<void()> on_change);
  void drain_group(const std::string& context);
  void leave_group(const std::string& context);

  struct Group {
    GroupShare share;
    std::function<void()> on_change;
  };

  LeaseStore& store_;
  const std::string service_;
  const NodeId node_;
  const std::string name_;
  const ClusterOptions options_;
  const Observer observer_;
  const Clock clock_;

  std::mutex heartbeat_mutex_;  // held across the store call, so that an older record never overwrites a newer
  Member written_;              // id 0 while the store has no record of ours

  mutable std::mutex mutex_;
  std::map<std::string, Group> groups_;
  std::shared_ptr<const MemberView> view_;

  const std::unique_ptr<Ticker> heartbeats_;
  const std::unique_ptr<Ticker> reads_;
};

}  // namespace multiplexer::cluster
