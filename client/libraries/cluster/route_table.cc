// Who should own each partition of a lease group, and who does. Any thread.
#include "multiplexer/cluster/route_table.h"

#include "proto/rendezvous.h"

namespace multiplexer::cluster {

std::uint32_t partition_of(std::string_view key, std::uint32_t partitions) {
  if (partitions == 0) throw std::invalid_argument("there must be at least one partition");
  return mx::proto::partition_of(key, partitions);
}

std::optional<NodeId> rendezvous_owner(std::span<const NodeId> candidates, std::uint32_t partition) {
  std::optional<NodeId> owner;
  std::uint64_t highest = 0;
  for (const NodeId candidate : candidates) {
    const std::uint64_t score = mx::proto::rendezvous_score(candidate, partition);
    if (!owner || score > highest) {
      owner = candidate;
      highest = score;
    }
  }
  return owner;
}

RouteTable::RouteTable(const LeaseGroup& group, const std::vector<Member>& service_members,
                       std::span<const Lease> leases, Duration read_at)
    : owners_(group.partitions), read_at_(read_at) {
  for (const Member& member : service_members) {
    for (const GroupShare& share : member.groups) {
      // The store refuses a node that counts the partitions differently, so none may be meant for it.
      if (share.context != group.context || share.partitions != group.partitions) continue;
      members_.push_back(member);
      if (!share.draining) candidates_.push_back(member.id);
    }
  }
  for (const Lease& lease : leases) {
    if (member(lease.holder) != nullptr) owners_.at(lease.partition) = lease;
  }
}

const Member* RouteTable::member(NodeId node) const {
  for (const Member& member : members_) {
    if (member.id == node) return &member;
  }
  return nullptr;
}

}  // namespace multiplexer::cluster
