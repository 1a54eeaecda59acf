// Who should own each partition of a lease group, and who does. Values: any thread.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "multiplexer/cluster/lease_store.h"

namespace multiplexer::cluster {

// These two are the broker's functions for `whom: OWNER`.
std::uint32_t partition_of(std::string_view key, std::uint32_t partitions);
std::optional<NodeId> rendezvous_owner(std::span<const NodeId> candidates, std::uint32_t partition);

// One reading of the store.
class RouteTable {
 public:
  RouteTable(const LeaseGroup& group, const std::vector<Member>& service_members, std::span<const Lease> leases,
             Duration read_at = {});

  // The partition's lease. None when it is free, or when its holder is no longer a member: the owner is then unknown.
  std::optional<Lease> owner(std::uint32_t partition) const { return owners_.at(partition); }
  // The member that the partition is meant for, which differs from its owner during a handover.
  std::optional<NodeId> assignee(std::uint32_t partition) const { return rendezvous_owner(candidates_, partition); }

  // The members that take part in the group, draining ones too.
  const std::vector<Member>& members() const { return members_; }
  const Member* member(NodeId node) const;
  Duration read_at() const { return read_at_; }

 private:
  std::vector<Member> members_;
  std::vector<NodeId> candidates_;
  std::vector<std::optional<Lease>> owners_;
  Duration read_at_;
};

}  // namespace multiplexer::cluster
