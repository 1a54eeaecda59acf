#include "dataplane/routing/peer_table.h"

namespace mx::dataplane {

Peer& PeerTable::add(const PeerDescription& description) {
  Peer& peer = *(peers_[description.id] = std::make_unique<Peer>(Peer{description}));
  if (peer.type >= groups_.size()) groups_.resize(peer.type + 1);
  if (!groups_[peer.type]) {
    groups_[peer.type] = std::make_unique<PeerGroup>();
    connected_types_.push_back(peer.type);
  }
  groups_[peer.type]->add(peer, ++last_version_);
  return peer;
}

void PeerTable::update(Peer& peer, Paths paths, std::shared_ptr<const KeyFilters> filters) {
  PeerGroup& group = *groups_[peer.type];
  group.remove(peer, ++last_version_);
  peer.paths = paths;
  peer.filters = std::move(filters);
  group.add(peer, ++last_version_);
}

void PeerTable::remove(Peer& peer) {
  std::unique_ptr<PeerGroup>& group = groups_[peer.type];
  group->remove(peer, ++last_version_);
  if (group->members().empty()) {
    group.reset();
    std::erase(connected_types_, peer.type);
  }
  peers_.erase(peers_.find(peer.id));
}

}  // namespace mx::dataplane
