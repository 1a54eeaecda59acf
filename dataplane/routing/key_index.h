// Finds which peers of one group take a key of one message type, without asking them all. Shard thread.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <map>
#include <span>

#include "dataplane/routing/peer.h"

namespace mx::dataplane {

// How far the search for one key has got. It asks peers in the order of their `joined_version`, so it goes on where
// it was however many have come, changed or gone since.
struct KeySearch {
  void restart();
  // Frees what can be worked out again.
  void shrink();

  std::uint64_t next_joined = 0;
  std::size_t tried_patterns = 0;  // of that peer
  std::vector<std::uint64_t> joined_of_subscribers;

  // These hold while the group has this version.
  std::uint64_t version = 0;
  std::vector<Peer*> candidates;
  std::size_t asked = 0;
  std::vector<Peer*> subscribers;
  std::size_t deciding_bytes = 0;  // of the key
  bool finished = false;
};

class KeyIndex {
 public:
  explicit KeyIndex(std::uint32_t type) : type_(type) {}

  void add(Peer& peer, const KeyFilter& filter);
  void remove(Peer& peer, const KeyFilter& filter);
  bool empty() const { return filtered_peers_ == 0; }

  // The start of the key that has the same subscribers as the whole. Under prefix patterns, all keys of a family thus
  // share one entry of the cache.
  std::string_view deciding_part(std::string_view key) const {
    if (key.size() <= deciding_bytes_) return key;
    for (const unsigned char byte : key.substr(deciding_bytes_)) {
      if (byte >= stops_.size() || stops_[byte]) return key;
    }
    return key.substr(0, deciding_bytes_);
  }

  // Returns whether `search.subscribers` is complete; if not, the allowance ran out. `members` are all of the group,
  // and `version` changes whenever they do.
  bool find(std::string_view key, std::span<Peer* const> members, std::uint64_t version, KeySearch& search,
            MatchAllowance& allowance);

 private:
  using Table = absl::flat_hash_map<std::uint64_t, absl::InlinedVector<Peer*, 1>>;

  Table& table_of(std::uint64_t anchor) { return tables_[anchor >> 56 & (tables_.size() - 1)]; }
  void split_table();
  void find_candidates(std::string_view key, KeySearch& search);

  std::uint32_t type_;
  std::vector<Table> tables_{1};  // peers by anchor
  std::map<AnchorPlace, std::size_t> filters_by_place_;
  std::map<std::size_t, std::size_t> filters_by_deciding_bytes_;
  std::size_t deciding_bytes_ = 0;  // the most of those
  std::bitset<128> stops_;          // of every filter so far
  std::size_t filtered_peers_ = 0;
  std::vector<Peer*> unfiltered_;
  std::uint64_t unfiltered_version_ = 0;
};

}  // namespace mx::dataplane
