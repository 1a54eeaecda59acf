#include "dataplane/routing/key_lookup.h"

namespace mx::dataplane {
namespace {

[[gnu::noinline]] void drop(std::unique_ptr<PendingKey>& pending) { pending.reset(); }

}  // namespace

// All of the common path is inlined here; what is rare says `noinline`.
[[gnu::flatten]] bool KeyLookup::prepare(std::string_view key, std::uint32_t type, std::span<const Rule> rules,
                                         std::unique_ptr<PendingKey>& pending) {
  if (searches_used_ > 0) cache_last_searches();
  prepared_key_ = key.data();
  answers_.clear();
  if (pending) [[unlikely]] {
    if (pending->key != key || pending->type != type) drop(pending);  // a reload made it needless
  }
  Question question{key, type, pending};
  bool known = true;
  for (const Rule& rule : rules) {
    if (rule.peer_type_index != kAllPeerTypes) [[likely]] {
      known &= prepare_group(rule.peer_type_index, question);
    } else {
      for (const PeerTypeIndex peer_type : peers_.connected_types()) known &= prepare_group(peer_type, question);
    }
  }
  if (question.allowance && question.allowance->used_up()) ++overruns_;
  if (known && pending) drop(pending);
  return known;
}

bool KeyLookup::prepare_group(PeerTypeIndex peer_type, Question& question) {
  PeerGroup* const group = peers_.group(peer_type);
  const KeyIndex* const index = group != nullptr ? group->key_index(question.type) : nullptr;
  if (index == nullptr) return true;
  if (const KeyCache::Entry* const cached =
          cache_.find({index->deciding_part(question.key), question.type, group->version()})) {
    answers_.push_back({group, index, cached->subscribers()});
    return true;
  }
  return answer_for(*group) != nullptr || search_group(peer_type, *group, question);
}

[[gnu::noinline]] bool KeyLookup::search_group(PeerTypeIndex peer_type, PeerGroup& group, Question& question) {
  if (!question.allowance) question.allowance.emplace(clock_, kTimeAtOnce);
  if (searches_used_ == searches_.size()) searches_.emplace_back();  // moving a vector leaves `answers_` valid
  KeySearch& search = searches_[searches_used_];
  search.restart();
  std::unique_ptr<PendingKey>& pending = question.pending;
  if (pending && pending->searches.contains(peer_type)) search = pending->searches[peer_type];

  // However many senders bring slow keys in one turn, only the first few get their time at once.
  constexpr unsigned kMostOverruns = 2;
  const bool has_time = overruns_ < kMostOverruns && !question.allowance->used_up();
  KeyIndex* const index = group.key_index(question.type);
  if ((has_time || search.finished) &&
      index->find(question.key, group.members(), group.version(), search, *question.allowance)) {
    answers_.push_back({&group, index, search.subscribers});
    searched_key_ = question.key;
    searched_type_ = question.type;
    ++searches_used_;
    return true;
  }
  if (!pending) pending = std::make_unique<PendingKey>(PendingKey{std::string(question.key), question.type});
  (pending->searches[peer_type] = search).shrink();
  return false;
}

[[gnu::noinline]] void KeyLookup::cache_last_searches() {
  for (const KeySearch& search : std::span(searches_).first(std::exchange(searches_used_, 0))) {
    cache_.store({std::string_view(searched_key_).substr(0, search.deciding_bytes), searched_type_, search.version},
                 search.subscribers);
  }
}

bool KeyLookup::advance(PendingKey& pending, MatchAllowance& allowance, bool sparing) {
  for (auto& [peer_type, search] : pending.searches) {
    PeerGroup* const group = peers_.group(peer_type);
    KeyIndex* const index = group != nullptr ? group->key_index(pending.type) : nullptr;
    if (index == nullptr || search.finished) continue;
    if (allowance.used_up()) return false;
    if (index->find(pending.key, group->members(), group->version(), search, allowance)) continue;
    if (sparing) search.shrink();
    return false;
  }
  return true;
}

}  // namespace mx::dataplane
