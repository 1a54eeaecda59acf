#include "dataplane/routing/peer_group.h"

#include <algorithm>
#include <tuple>

#include "proto/rendezvous.h"

namespace mx::dataplane {

void PeerGroup::add(Peer& peer, std::uint64_t version) {
  version_ = version;
  peer.position = members_.size();
  peer.joined_version = version;
  members_.push_back(&peer);
  peer.served = -static_cast<std::int64_t>(version);  // a newcomer is served first
  if (peer.paths.any) {
    peer.later = std::exchange(earliest_, &peer);
    (peer.later != nullptr ? peer.later->earlier : latest_) = &peer;
  }
  if (!peer.filters) return;
  for (const KeyFilter& filter : peer.filters->all())
    key_indexes_.try_emplace(filter.type(), filter.type()).first->second.add(peer, filter);
}

void PeerGroup::remove(Peer& peer, std::uint64_t version) {
  version_ = version;
  members_[peer.position] = members_.back();
  members_[peer.position]->position = peer.position;
  members_.pop_back();
  if (peer.paths.any) unlink(peer);
  if (!peer.filters) return;
  for (const KeyFilter& filter : peer.filters->all()) {
    const auto index = key_indexes_.find(filter.type());
    index->second.remove(peer, filter);
    if (index->second.empty()) key_indexes_.erase(index);
  }
}

[[gnu::noinline]] Peer* PeerGroup::find_owner(std::uint32_t partition, std::uint32_t partitions) {
  auto table = std::find_if(ownership_tables_.begin(), ownership_tables_.end(),
                            [&](const auto& each) { return each.size() == partitions; });
  if (table == ownership_tables_.end()) table = ownership_tables_.emplace(table, partitions);
  last_table_ = *table;
  Ownership& known = last_table_[partition];
  if (known.version != version_) known = {version_, choose_owner(members_, partition)};
  return known.owner;
}

Peer* choose_owner(std::span<Peer* const> peers, std::uint32_t partition) {
  Peer* owner = nullptr;
  std::tuple<bool, std::uint64_t, std::uint64_t> best;
  for (Peer* peer : peers) {
    if (!peer->paths.any && !peer->paths.last_resort) continue;
    const std::uint64_t claimant = peer->identity != 0 ? peer->identity : peer->id;
    const std::tuple claim(peer->paths.any, proto::rendezvous_score(claimant, partition), peer->id);
    if (owner != nullptr && claim < best) continue;
    owner = peer;
    best = claim;
  }
  return owner;
}

}  // namespace mx::dataplane
