// The connected peers of one type, and the ways of picking one of them. Shard thread.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>

#include "dataplane/routing/key_index.h"
#include "dataplane/routing/peer.h"

namespace mx::dataplane {

class PeerGroup {
 public:
  // `version` is new each time, across all groups.
  void add(Peer& peer, std::uint64_t version);
  void remove(Peer& peer, std::uint64_t version);

  std::span<Peer* const> members() const { return members_; }
  std::uint64_t version() const { return version_; }

  // Null when no member filters that type.
  KeyIndex* key_index(std::uint32_t type) {
    if (key_indexes_.empty()) return nullptr;
    const auto found = key_indexes_.find(type);
    return found == key_indexes_.end() ? nullptr : &found->second;
  }

  // The members with the ANY path on, linked by `later`, the one served least recently first.
  Peer* least_recently_served() const { return earliest_; }

  void mark_served(Peer& peer) {
    peer.served = ++last_served_;
    if (!peer.paths.any || latest_ == &peer) return;
    unlink(peer);
    peer.earlier = latest_;
    latest_->later = &peer;
    latest_ = &peer;
  }

  // The owner among all members, worked out once for each partition and version.
  Peer* owner(std::uint32_t partition, std::uint32_t partitions) {
    if (last_table_.size() == partitions && last_table_[partition].version == version_) [[likely]] {
      return last_table_[partition].owner;
    }
    return find_owner(partition, partitions);
  }

 private:
  struct Ownership {
    std::uint64_t version = 0;
    Peer* owner = nullptr;
  };

  Peer* find_owner(std::uint32_t partition, std::uint32_t partitions);

  void unlink(Peer& peer) {
    (peer.earlier != nullptr ? peer.earlier->later : earliest_) = peer.later;
    (peer.later != nullptr ? peer.later->earlier : latest_) = peer.earlier;
    peer.earlier = peer.later = nullptr;
  }

  std::vector<Peer*> members_;
  std::uint64_t version_ = 0;
  Peer* earliest_ = nullptr;
  Peer* latest_ = nullptr;
  std::int64_t last_served_ = 0;
  absl::flat_hash_map<std::uint32_t, KeyIndex> key_indexes_;
  std::vector<std::vector<Ownership>> ownership_tables_;  // one for each partition count in the rules
  std::span<Ownership> last_table_;
};

// Among `peers` with the ANY path on, or else among their last resorts. Null when there is neither.
Peer* choose_owner(std::span<Peer* const> peers, std::uint32_t partition);

}  // namespace mx::dataplane
