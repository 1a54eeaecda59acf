// What nodes keep in the store they share: who is a member, and who holds which partition. Any thread.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "multiplexer/cluster/options.h"

namespace multiplexer::cluster {

// A member's part in one lease group.
struct GroupShare {
  std::string context;
  std::uint32_t partitions = kDefaultPartitions;
  bool draining = false;  // still reachable, but wants no partition

  bool operator==(const GroupShare&) const = default;
};

struct Member {
  NodeId id = 0;
  std::string name;  // for people; need not be unique
  std::vector<GroupShare> groups;

  bool operator==(const Member&) const = default;
};

struct Lease {
  std::uint32_t partition = 0;
  NodeId holder = 0;
  std::uint64_t token = 0;  // above that of every earlier lease of the partition, and never 0

  bool operator==(const Lease&) const = default;
};

// The store did not answer, or refused. A write may have taken effect all the same.
class StoreError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The promise that exclusion rests on: a lease that acquire() or renew() returns goes to no other node until `ttl`
// after that call *began*, unless its holder releases it. A holder's leases in one group expire together.
//
// Every call may throw StoreError. Lists come sorted by id or partition. The first acquire() fixes a group's number
// of partitions, and from then on leases() and acquire() refuse any other.
class LeaseStore {
 public:
  virtual ~LeaseStore() = default;

  // Writes the member's record, or keeps it for another `ttl`.
  virtual void heartbeat(const std::string& service, const Member& member, Duration ttl) = 0;
  virtual void leave(const std::string& service, NodeId node) = 0;
  virtual std::vector<Member> members(const std::string& service) = 0;

  // The leases not known to have expired.
  virtual std::vector<Lease> leases(const LeaseGroup& group) = 0;

  // Takes those of `partitions` (distinct, kMaxLeaseParallelism at most) that are free, expired or already the
  // node's, each with a new token, and returns them.
  virtual std::vector<Lease> acquire(const LeaseGroup& group, NodeId node, std::span<const std::uint32_t> partitions,
                                     Duration ttl) = 0;

  // Extends and returns every lease of the node that no other node has taken.
  virtual std::vector<Lease> renew(const LeaseGroup& group, NodeId node, Duration ttl) = 0;

  // Frees those of `leases` (kMaxLeaseParallelism at most) whose token is still the partition's.
  virtual void release(const LeaseGroup& group, std::span<const Lease> leases) = 0;
};

}  // namespace multiplexer::cluster
