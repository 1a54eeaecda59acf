#include "dataplane/routing/key_cache.h"

#include <algorithm>

namespace mx::dataplane {

void KeyCache::store(const Question& question, std::span<Peer* const> subscribers) {
  const std::size_t bytes = sizeof(Entry) + subscribers.size_bytes() + (question.key.size() + 7) / 8 * 8;
  if (bytes > kArenaBytes / 2) return;
  if (!slots_) {
    slots_ = std::make_unique_for_overwrite<Slot[]>(kSlots);
    arena_ = std::make_unique_for_overwrite<char[]>(kArenaBytes);
  }
  if (entries_ == kSlots / 2 || arena_used_bytes_ + bytes > kArenaBytes) {
    std::fill_n(slots_.get(), kSlots, Slot{});
    arena_used_bytes_ = sizeof(Entry);
    entries_ = 0;
  }

  std::size_t at = first_slot(question);
  for (unsigned probes = 1; slots_[at].word != 0; ++probes, at = (at + 1) % kSlots) {
    if (probes == kMaxProbes) return;
  }
  slots_[at] = {check_of(question), static_cast<std::uint32_t>(arena_used_bytes_ / 8)};
  auto* entry = new (&arena_[arena_used_bytes_]) Entry{question.version, question.type, 0, 0};
  entry->subscriber_count = subscribers.size();
  entry->key_bytes = question.key.size();
  Peer** const key =
      std::uninitialized_copy(subscribers.begin(), subscribers.end(), reinterpret_cast<Peer**>(entry + 1));
  question.key.copy(reinterpret_cast<char*>(key), question.key.size());
  arena_used_bytes_ += bytes;
  ++entries_;
}

}  // namespace mx::dataplane
