// The lease store of nodes that live in one process. Any thread.
#include "multiplexer/cluster/memory_lease_store.h"

#include <set>

#include "client/libraries/cluster/checks.h"

namespace multiplexer::cluster {

void MemoryLeaseStore::heartbeat(const std::string& service, const Member& member, Duration ttl) {
  check_name("service", service);
  const std::lock_guard lock(mutex_);
  services_[service][member.id] = {member, clock_() + ttl};
}

void MemoryLeaseStore::leave(const std::string& service, NodeId node) {
  const std::lock_guard lock(mutex_);
  services_[service].erase(node);
}

std::vector<Member> MemoryLeaseStore::members(const std::string& service) {
  check_name("service", service);
  const std::lock_guard lock(mutex_);
  auto& registrations = services_[service];
  std::erase_if(registrations, [now = clock_()](const auto& entry) { return entry.second.expires_at <= now; });
  std::vector<Member> live;
  for (const auto& [id, registration] : registrations) live.push_back(registration.member);
  return live;
}

MemoryLeaseStore::Group& MemoryLeaseStore::current(const LeaseGroup& group) {
  group.validate();
  Group& state = groups_[{group.service, group.context}];
  check_stored_partitions(group, state.partitions);
  std::erase_if(state.expires_at, [now = clock_()](const auto& entry) { return entry.second <= now; });
  return state;
}

std::vector<Lease> MemoryLeaseStore::leases(const LeaseGroup& group) {
  const std::lock_guard lock(mutex_);
  const Group& state = current(group);
  std::vector<Lease> live;
  for (const auto& [partition, lease] : state.leases) {
    if (state.expires_at.contains(lease.holder)) live.push_back(lease);
  }
  return live;
}

std::vector<Lease> MemoryLeaseStore::acquire(const LeaseGroup& group, NodeId node,
                                             std::span<const std::uint32_t> partitions, Duration ttl) {
  check_batch(group, partitions);
  const std::lock_guard lock(mutex_);
  Group& state = current(group);
  state.partitions = group.partitions;
  std::vector<Lease> taken;
  for (std::uint32_t partition : std::set<std::uint32_t>(partitions.begin(), partitions.end())) {
    const auto held = state.leases.find(partition);
    if (held != state.leases.end() && held->second.holder != node && state.expires_at.contains(held->second.holder)) {
      continue;
    }
    taken.push_back(state.leases[partition] = {partition, node, ++last_token_});
  }
  if (!taken.empty()) state.expires_at[node] = clock_() + ttl;
  return taken;
}

std::vector<Lease> MemoryLeaseStore::renew(const LeaseGroup& group, NodeId node, Duration ttl) {
  const std::lock_guard lock(mutex_);
  Group& state = current(group);
  state.expires_at[node] = clock_() + ttl;
  std::vector<Lease> held;
  for (const auto& [partition, lease] : state.leases) {
    if (lease.holder == node) held.push_back(lease);
  }
  return held;
}

void MemoryLeaseStore::release(const LeaseGroup& group, std::span<const Lease> leases) {
  const std::lock_guard lock(mutex_);
  Group& state = current(group);
  for (const Lease& lease : leases) {
    const auto held = state.leases.find(lease.partition);
    if (held != state.leases.end() && held->second.token == lease.token) state.leases.erase(held);
  }
}

}  // namespace multiplexer::cluster
