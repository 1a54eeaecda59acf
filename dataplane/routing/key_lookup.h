// Works out who takes a message's key before the message is routed: from the cache, or by a search that never takes
// long at a time. Shard thread.
#pragma once

#include <algorithm>

#include "dataplane/routing/key_cache.h"
#include "dataplane/routing/peer_table.h"

namespace mx::dataplane {

// The searches for a key that could not be finished at once. Its message waits, and its sender with it.
struct PendingKey {
  std::string key;
  std::uint32_t type = 0;
  absl::flat_hash_map<PeerTypeIndex, KeySearch> searches;
};

class KeyLookup {
 public:
  // A match is never interrupted, so either can be passed by one.
  static constexpr Duration kTimeAtOnce = std::chrono::microseconds(100);
  static constexpr Duration kTimeInATurn = std::chrono::microseconds(250);

  KeyLookup(const PeerTable& peers, const Clock& clock) : peers_(peers), clock_(clock) {}

  void start_turn() { overruns_ = 0; }

  // Returns whether answer_for() now knows every group of these rules. If not, `pending` is set: advance() it until
  // it is done, then call this again with it. `type` is the one whose filters apply.
  bool prepare(std::string_view key, std::uint32_t type, std::span<const Rule> rules,
               std::unique_ptr<PendingKey>& pending);

  // Returns whether it is done. `sparing` frees what the next call can work out again.
  bool advance(PendingKey& pending, MatchAllowance& allowance, bool sparing);

  struct Answer {
    const PeerGroup* group;
    const KeyIndex* index;
    std::span<Peer* const> subscribers;
  };
  // Null for a group in which nobody filters the type. Valid until the next prepare(), or a change among the peers.
  const Answer* answer_for(const PeerGroup& group) const {
    const auto answer = std::ranges::find(answers_, &group, &Answer::group);
    return answer != answers_.end() ? &*answer : nullptr;
  }
  bool is_prepared_for(std::string_view key) const { return key.data() == prepared_key_; }
  // Whether the last prepare() went beyond the cache.
  bool has_searched() const { return searches_used_ > 0; }

  const KeyCache& cache() const { return cache_; }

 private:
  struct Question {
    std::string_view key;
    std::uint32_t type;
    std::unique_ptr<PendingKey>& pending;
    std::optional<MatchAllowance> allowance;
  };

  bool prepare_group(PeerTypeIndex peer_type, Question& question);
  bool search_group(PeerTypeIndex peer_type, PeerGroup& group, Question& question);
  void cache_last_searches();

  const PeerTable& peers_;
  const Clock& clock_;
  KeyCache cache_;
  unsigned overruns_ = 0;  // searches of this turn that used up kTimeAtOnce

  // About the last prepare(). Its searches reach the cache only at the next, since storing one could evict another
  // answer that the same message needs.
  const char* prepared_key_ = nullptr;
  std::vector<Answer> answers_;
  std::vector<KeySearch> searches_;
  std::size_t searches_used_ = 0;
  std::string searched_key_;
  std::uint32_t searched_type_ = 0;
};

}  // namespace mx::dataplane
