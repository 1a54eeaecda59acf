#include "dataplane/routing/key_index.h"

#include <algorithm>

namespace mx::dataplane {

void KeySearch::restart() {
  next_joined = tried_patterns = version = 0;
  finished = false;
  joined_of_subscribers.clear();
}

void KeySearch::shrink() {
  version = 0;
  finished = false;
  candidates = std::vector<Peer*>();
  subscribers = std::vector<Peer*>();
}

void KeyIndex::add(Peer& peer, const KeyFilter& filter) {
  constexpr std::size_t kMostInOneTable = 8192;
  ++filtered_peers_;
  ++filters_by_deciding_bytes_[filter.deciding_bytes()];
  deciding_bytes_ = std::max(deciding_bytes_, filter.deciding_bytes());
  stops_ |= filter.stops();
  if (tables_.size() == 1 && tables_.front().size() + filter.anchors().size() > kMostInOneTable) split_table();
  for (const AnchorPlace place : filter.places()) ++filters_by_place_[place];
  for (const std::uint64_t anchor : filter.anchors()) table_of(anchor)[anchor].push_back(&peer);
}

// A table that grows moves all its entries at once, which with millions would hold up the shard.
void KeyIndex::split_table() {
  Table whole = std::move(tables_.front());
  tables_ = std::vector<Table>(256);
  for (auto& [anchor, peers] : whole) table_of(anchor)[anchor] = std::move(peers);
}

void KeyIndex::remove(Peer& peer, const KeyFilter& filter) {
  if (--filtered_peers_ == 0) return void(*this = KeyIndex(type_));
  if (--filters_by_deciding_bytes_[filter.deciding_bytes()] == 0)
    filters_by_deciding_bytes_.erase(filter.deciding_bytes());
  deciding_bytes_ = filters_by_deciding_bytes_.rbegin()->first;
  for (const AnchorPlace place : filter.places()) {
    if (--filters_by_place_[place] == 0) filters_by_place_.erase(place);
  }
  for (const std::uint64_t anchor : filter.anchors()) {
    Table& table = table_of(anchor);
    const auto entry = table.find(anchor);
    auto& peers = entry->second;
    *std::find(peers.begin(), peers.end(), &peer) = peers.back();
    peers.pop_back();
    if (peers.size() < peers.capacity() / 4) peers.shrink_to_fit();
    if (peers.empty()) table.erase(entry);
    if (table.size() < table.capacity() / 4) table.rehash(0);
  }
}

void KeyIndex::find_candidates(std::string_view key, KeySearch& search) {
  std::vector<Peer*>& candidates = search.candidates;
  candidates.clear();
  for (const auto& [place, filters] : filters_by_place_) {
    if (place.least_key_bytes() > key.size()) break;
    const std::uint64_t anchor = place.hash_in(key);
    const Table& table = table_of(anchor);
    if (const auto entry = table.find(anchor); entry != table.end()) {
      candidates.insert(candidates.end(), entry->second.begin(), entry->second.end());
    }
    if (candidates.size() > 2 * filtered_peers_) {  // peers with many anchors in this key
      std::ranges::sort(candidates);
      candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());
    }
  }
  if (!std::ranges::is_sorted(candidates, {}, &Peer::joined_version)) {
    std::ranges::sort(candidates, {}, &Peer::joined_version);
  }
  candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());

  search.deciding_bytes = deciding_part(key).size();
  search.finished = false;
  search.subscribers.clear();
  for (search.asked = 0; search.asked < candidates.size(); ++search.asked) {
    Peer* const peer = candidates[search.asked];
    if (peer->joined_version >= search.next_joined) break;
    if (std::ranges::binary_search(search.joined_of_subscribers, peer->joined_version))
      search.subscribers.push_back(peer);
  }
}

bool KeyIndex::find(std::string_view key, std::span<Peer* const> members, std::uint64_t version, KeySearch& search,
                    MatchAllowance& allowance) {
  if (std::exchange(search.version, version) != version) find_candidates(key, search);
  while (search.asked < search.candidates.size()) {
    Peer* const peer = search.candidates[search.asked];
    if (std::exchange(search.next_joined, peer->joined_version) != peer->joined_version) search.tried_patterns = 0;
    const std::optional<bool> takes = peer->filter_for(type_)->takes(key, search.tried_patterns, allowance);
    if (!takes) return false;
    if (*takes) {
      search.subscribers.push_back(peer);
      search.joined_of_subscribers.push_back(peer->joined_version);
    }
    ++search.next_joined;
    search.tried_patterns = 0;
    if (++search.asked < search.candidates.size() && allowance.used_up()) return false;
  }

  if (std::exchange(search.finished, true) || filtered_peers_ == members.size()) return true;
  if (std::exchange(unfiltered_version_, version) != version) {
    unfiltered_.clear();
    std::copy_if(members.begin(), members.end(), std::back_inserter(unfiltered_),
                 [&](const Peer* peer) { return peer->filter_for(type_) == nullptr; });
  }
  search.subscribers.insert(search.subscribers.end(), unfiltered_.begin(), unfiltered_.end());
  return true;
}

}  // namespace mx::dataplane
