#include "dataplane/routing/key_index.h"

#include <algorithm>

#include "dataplane/routing/filter_watch.h"

namespace mx::dataplane {

void KeyIndex::add(Peer& peer, const KeyFilter& filter) {
  ++filtered_peers_;
  for (const std::string& prefix : filter.prefixes()) {
    peers_by_prefix_[prefix].push_back(&peer);
    ++prefixes_of_length_[prefix.size()];
  }
}

void KeyIndex::remove(Peer& peer, const KeyFilter& filter) {
  --filtered_peers_;
  for (const std::string& prefix : filter.prefixes()) {
    const auto entry = peers_by_prefix_.find(prefix);
    auto& peers = entry->second;
    *std::find(peers.begin(), peers.end(), &peer) = peers.back();
    peers.pop_back();
    if (peers.empty()) peers_by_prefix_.erase(entry);
    if (--prefixes_of_length_[prefix.size()] == 0) prefixes_of_length_.erase(prefix.size());
  }
}

void KeyIndex::find(std::string_view key, std::uint32_t type, std::span<Peer* const> members, std::uint64_t version,
                    FilterWatch& watch, std::vector<Peer*>& subscribers) {
  subscribers.clear();
  for (const auto& [length, count] : prefixes_of_length_) {
    if (length > key.size()) break;
    const auto entry = peers_by_prefix_.find(absl::string_view(key.data(), length));
    if (entry != peers_by_prefix_.end())
      subscribers.insert(subscribers.end(), entry->second.begin(), entry->second.end());
  }
  std::sort(subscribers.begin(), subscribers.end(),
            [](const Peer* a, const Peer* b) { return a->position < b->position; });
  subscribers.erase(std::unique(subscribers.begin(), subscribers.end()), subscribers.end());
  std::erase_if(subscribers, [&](Peer* peer) { return !watch.takes(*peer, type, key); });

  if (filtered_peers_ == members.size()) return;
  if (std::exchange(unfiltered_version_, version) != version) {
    unfiltered_.clear();
    std::copy_if(members.begin(), members.end(), std::back_inserter(unfiltered_),
                 [&](const Peer* peer) { return peer->filter_for(type) == nullptr; });
  }
  subscribers.insert(subscribers.end(), unfiltered_.begin(), unfiltered_.end());
}

}  // namespace mx::dataplane
