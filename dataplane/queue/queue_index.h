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
  absl::FunctionRef<void(const proto::Envelope& newer, std::uint64_t records)> note_superseded;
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

  // The table is between seven eighths and under half full.
  static std::int64_t memory_bytes_of(std::string_view key) {
    return static_cast<std::int64_t>(2 * (sizeof(std::string) + sizeof(OfOneKey)) + key.size());
  }

  proto::EnvelopeParser& parser;
  absl::flat_hash_map<std::string, OfOneKey> keys;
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
