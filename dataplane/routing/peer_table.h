// One shard's copy of who is connected, by instance id and by peer type. Shard thread.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>

#include "dataplane/routing/peer_group.h"

namespace mx::dataplane {

class PeerTable {
 public:
  // The id must be free.
  Peer& add(const PeerDescription& description);
  void update(Peer& peer, Paths paths, std::shared_ptr<const KeyFilters> filters);
  void remove(Peer& peer);

  Peer* find(std::uint64_t id) const {
    const auto found = peers_.find(id);
    return found == peers_.end() ? nullptr : found->second.get();
  }

  // Null as well when the id has moved to another connection.
  Peer* find(std::uint64_t id, ConnectionHandle connection) const {
    Peer* const peer = find(id);
    return peer != nullptr && peer->connection == connection ? peer : nullptr;
  }

  template <typename Function>
  void for_each(Function function) const {
    for (const auto& [id, peer] : peers_) function(*peer);
  }

  // Null when no peer of that type is connected.
  PeerGroup* group(PeerTypeIndex type) const { return type < groups_.size() ? groups_[type].get() : nullptr; }
  const std::vector<PeerTypeIndex>& connected_types() const { return connected_types_; }

 private:
  absl::flat_hash_map<std::uint64_t, std::unique_ptr<Peer>> peers_;
  std::vector<std::unique_ptr<PeerGroup>> groups_;
  std::vector<PeerTypeIndex> connected_types_;
  std::uint64_t last_version_ = 0;
};

}  // namespace mx::dataplane
