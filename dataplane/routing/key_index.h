// Finds which peers of one group take a key of one message type, without asking them all. Shard thread.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <map>
#include <span>

#include "dataplane/routing/peer.h"

namespace mx::dataplane {

class FilterWatch;

class KeyIndex {
 public:
  void add(Peer& peer, const KeyFilter& filter);
  void remove(Peer& peer, const KeyFilter& filter);
  bool empty() const { return filtered_peers_ == 0; }

  // Replaces `subscribers`. `watch` asks the filters. `members` are all of the group, and `version` changes whenever
  // they do.
  void find(std::string_view key, std::uint32_t type, std::span<Peer* const> members, std::uint64_t version,
            FilterWatch& watch, std::vector<Peer*>& subscribers);

 private:
  absl::flat_hash_map<std::string, absl::InlinedVector<Peer*, 1>> peers_by_prefix_;
  std::map<std::size_t, std::size_t> prefixes_of_length_;
  std::size_t filtered_peers_ = 0;
  std::vector<Peer*> unfiltered_;
  std::uint64_t unfiltered_version_ = 0;
};

}  // namespace mx::dataplane
