// What a queue knows of its backlog while that has frames which may be replaced or may expire. Shard thread.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <string>

#include "dataplane/queue/queue_memory.h"
#include "dataplane/queue/segment_list.h"

namespace mx::dataplane {

// What indexing needs of the shard.
struct Indexing {
  QueueMemory& memory;
  proto::EnvelopeParser& parser;
  proto::Dialect dialect;  // of the queue's frames
  std::uint64_t broker_id;
  absl::FunctionRef<void(std::uint32_t type, std::uint64_t newer_id, std::uint64_t records)> note_superseded;
};

struct QueueIndex {
  // Barriers are the frames of the protocol that keep their place, such as a STATUS. They are counted from 1.
  using Barriers = std::uint64_t;

  struct Waiting {
    Segment* segment;
    Barriers behind;  // how many were queued before it
    std::uint32_t type;
    bool is_followed = false;  // by a frame of its key that cannot be replaced
  };
  using OfOneKey = absl::InlinedVector<Waiting, 1>;  // in the order of the queue

  // A key whose hash is known.
  struct Hashed {
    absl::string_view text;
    std::size_t hash;
  };
  struct Hash {
    using is_transparent = void;
    std::size_t operator()(absl::string_view key) const { return absl::Hash<absl::string_view>()(key); }
    std::size_t operator()(const Hashed& key) const { return key.hash; }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(absl::string_view one, absl::string_view other) const { return one == other; }
    bool operator()(absl::string_view one, const Hashed& other) const { return one == other.text; }
  };

  // A replaceable frame on its way in.
  struct Arrival {
    std::string_view frame;
    Hashed key;
    std::uint64_t id;
    std::uint32_t type;
    bool is_batch;
    const OfOneKey* others;
  };

  const OfOneKey* find(const Hashed& key) const {
    const auto found = keys.find(key);
    return found != keys.end() ? &found->second : nullptr;
  }

  // The table is between seven eighths and under half full.
  static std::int64_t memory_bytes_of(std::string_view key) {
    return static_cast<std::int64_t>(2 * (sizeof(std::string) + sizeof(OfOneKey)) + key.size());
  }

  proto::EnvelopeParser& parser;
  absl::flat_hash_map<std::string, OfOneKey, Hash, Equal> keys;
  Barriers barriers = 0;
  Barriers stay_before = 0;  // the end of a snapshot, which what waits ahead of it may be part of

  // Of the frames in `keys`.
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  std::int64_t memory_bytes = 0;

  Instant first_expiry = kNeverExpires;  // or earlier
  Instant rests_until;                   // between two sweeps
};

}  // namespace mx::dataplane
