// Whole frames that lie side by side, on their way to the same recipients. Shard thread.
#pragma once

#include <string_view>

#include "dataplane/clock.h"
#include "dataplane/memory/block_pool.h"
#include "dataplane/queue/fan_out.h"
#include "dataplane/routing/decision.h"
#include "proto/frame.h"

namespace mx::dataplane {

// From this size on, sharing a block costs less than copying the bytes.
inline constexpr std::size_t kShareFromBytes = 4096;

// Whether so few bytes would keep too much of that block alive, if they had to wait.
inline bool pins_too_much(std::size_t bytes, const Block& block) { return 8 * bytes < block.capacity; }

inline constexpr Instant kNeverExpires = Instant::max();

struct Run {
  std::string_view bytes;
  Block* block = nullptr;  // contains `bytes`, when set; the run does not own a reference
  std::uint32_t frames = 1;
  proto::Dialect dialect = proto::Dialect::kCurrent;
  bool is_batch = false;  // a batch travels alone, since legacy peers get it split
  Handling handling;
  FanOut* fan_out = nullptr;  // each recipient settles its copy with it once
  Instant sampled_at{};       // when it was read, for the few that are timed
  Instant expires_at = kNeverExpires;
  std::uint32_t latest_type = 0;  // that of all its frames, if they may be replaced where a rule says so

  bool is_fresh() const { return handling.is_latest || expires_at != kNeverExpires; }
  // Of one that is routed `now`.
  void set_freshness(const Freshness& freshness, Instant now) {
    if (freshness.type->max_age != Duration()) expires_at = now + freshness.type->max_age;
    if (freshness.may_be_replaced) latest_type = freshness.type->number;
  }

  // Of a run of one frame.
  std::string_view body() const { return {bytes.data() + proto::kHeaderBytes, bytes.size() - proto::kHeaderBytes}; }
  bool is_shared() const { return block != nullptr && bytes.size() >= kShareFromBytes; }
};

// Calls `function(body)` for each of the whole frames in `bytes`.
template <typename Function>
void for_each_body(std::string_view bytes, Function function) {
  while (!bytes.empty()) {
    const std::size_t body_bytes = proto::read_header(bytes.data()).body_bytes;
    function(bytes.substr(proto::kHeaderBytes, body_bytes));
    bytes.remove_prefix(proto::kHeaderBytes + body_bytes);
  }
}

}  // namespace mx::dataplane
