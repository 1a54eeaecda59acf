// Whole frames on their way to the same recipients. Shard thread.
#pragma once

#include <string_view>

#include "dataplane/clock.h"
#include "dataplane/memory/block_pool.h"
#include "proto/frame.h"

namespace mx::dataplane {

// From this size on, sharing a block costs less than copying the bytes.
inline constexpr std::size_t kShareFromBytes = 4096;

struct Run {
  std::string_view bytes;
  Block* block = nullptr;  // holds exactly `bytes`, when set; the run does not own a reference
  std::uint32_t frames = 1;
  proto::Dialect dialect = proto::Dialect::kCurrent;
  bool is_batch = false;  // a batch travels alone, since legacy peers get it split
  Instant sampled_at{};   // when it was read, for the few that are timed

  // Of a run of one frame.
  std::string_view body() const { return {bytes.data() + proto::kHeaderBytes, bytes.size() - proto::kHeaderBytes}; }
  bool is_shared() const { return block != nullptr && bytes.size() >= kShareFromBytes; }
};

// Calls `visit(body)` for each of the whole frames in `bytes`.
template <typename Visit>
void for_each_body(std::string_view bytes, Visit visit) {
  while (!bytes.empty()) {
    const std::size_t body_bytes = proto::read_header(bytes.data()).body_bytes;
    visit(bytes.substr(proto::kHeaderBytes, body_bytes));
    bytes.remove_prefix(proto::kHeaderBytes + body_bytes);
  }
}

}  // namespace mx::dataplane
