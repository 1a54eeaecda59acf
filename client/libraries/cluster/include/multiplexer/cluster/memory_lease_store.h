// The lease store of nodes that live in one process. Any thread.
#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "multiplexer/cluster/lease_store.h"

namespace multiplexer::cluster {

// Tokens start again from 1 with each store: state that outlives the process cannot be fenced with them.
class MemoryLeaseStore : public LeaseStore {
 public:
  explicit MemoryLeaseStore(Clock clock = monotonic_now) : clock_(std::move(clock)) {}

  void heartbeat(const std::string& service, const Member& member, Duration ttl) override;
  void leave(const std::string& service, NodeId node) override;
  std::vector<Member> members(const std::string& service) override;
  std::vector<Lease> leases(const LeaseGroup& group) override;
  std::vector<Lease> acquire(const LeaseGroup& group, NodeId node, std::span<const std::uint32_t> partitions,
                             Duration ttl) override;
  std::vector<Lease> renew(const LeaseGroup& group, NodeId node, Duration ttl) override;
  void release(const LeaseGroup& group, std::span<const Lease> leases) override;

 private:
  struct Registration {
    Member member;
    Duration expires_at{};
  };
  struct Group {
    std::uint32_t partitions = 0;  // 0 until the first acquire
    std::map<std::uint32_t, Lease> leases;
    std::map<NodeId, Duration> expires_at;
  };

  // The group's state with its expired holders forgotten.
  Group& current(const LeaseGroup& group);

  const Clock clock_;
  std::mutex mutex_;
  std::map<std::string, std::map<NodeId, Registration>> services_;
  std::map<std::pair<std::string, std::string>, Group> groups_;
  std::uint64_t last_token_ = 0;
};

}  // namespace multiplexer::cluster
