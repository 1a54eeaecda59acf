// Remembers who takes a key, so that only a new key reaches the index and RE2. Shard thread.
#pragma once

#include <cstring>
#include <memory>
#include <span>
#include <string_view>

#include "dataplane/routing/peer.h"
#include "proto/checksum.h"
#include "proto/envelope_shape.h"

namespace mx::dataplane {

// Holds 32,768 keys or 4 MiB, and starts afresh when either is used up. An entry of an older version is never found
// again, so a change among the peers costs nothing here.
class KeyCache {
 public:
  struct Question {
    Question(std::string_view key, std::uint32_t type, std::uint64_t version)
        : key(key), version(version), type(type), hash(proto::xxh3(key) ^ (version << 32 ^ type) * kOddMixer) {}
    std::string_view key;
    std::uint64_t version;  // of the group: no two groups share one
    std::uint32_t type;
    std::uint64_t hash;
  };

  // Followed by the subscribers, then the key.
  struct Entry {
    std::uint64_t version;
    std::uint32_t type;
    std::uint32_t subscriber_count : 23;
    std::uint32_t key_bytes : 9;

    std::span<Peer* const> subscribers() const { return {reinterpret_cast<Peer* const*>(this + 1), subscriber_count}; }
    std::string_view key() const {
      return {reinterpret_cast<const char*>(subscribers().data() + subscriber_count), key_bytes};
    }
  };

  // Null when it is not known. The answer is valid until the next store().
  const Entry* find(const Question& question) const {
    if (!slots_) return nullptr;
    std::size_t at = first_slot(question);
    for (unsigned probes = 0; probes < kMaxProbes && slots_[at].word != 0; ++probes, at = (at + 1) % kSlots) {
      if (slots_[at].check != check_of(question)) continue;
      const auto* const entry = reinterpret_cast<const Entry*>(&arena_[std::size_t{slots_[at].word} * 8]);
      if (entry->version == question.version && entry->type == question.type &&
          proto::same_text(entry->key(), question.key)) {
        return entry;
      }
    }
    return nullptr;
  }

  void store(const Question& question, std::span<Peer* const> subscribers);

 private:
  static constexpr std::uint64_t kOddMixer = 0x9E3779B97F4A7C15;
  static constexpr std::size_t kSlots = 1 << 16;
  static constexpr std::size_t kArenaBytes = 4 << 20;
  static constexpr unsigned kMaxProbes = 32;  // keys made to collide go uncached, and cost no more than that

  struct Slot {
    std::uint32_t check : 13;
    std::uint32_t word : 19;  // where in the arena, in 8 bytes; 0 for an empty slot
  };

  static std::size_t first_slot(const Question& question) { return question.hash >> 48; }
  static std::uint32_t check_of(const Question& question) { return question.hash & 0x1FFF; }

  std::unique_ptr<Slot[]> slots_;
  std::unique_ptr<char[]> arena_;
  std::size_t arena_used_bytes_ = kArenaBytes;
  std::size_t entries_ = 0;
};

}  // namespace mx::dataplane
