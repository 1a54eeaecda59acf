// A peer's key filters, compiled. Built on a worker thread, then shared by all shards and never changed.
#pragma once

#include <bitset>
#include <optional>
#include <stdexcept>
#include <vector>

#include "dataplane/routing/key_anchor.h"
#include "dataplane/routing/key_expression.h"
#include "dataplane/routing/match_allowance.h"
#include "multiplexer/Multiplexer.pb.h"

namespace mx::dataplane {

// Its text goes to the peer and to the log.
struct FilterRefused : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct CompilingTookTooLong : FilterRefused {
  using FilterRefused::FilterRefused;
};

// What compiling one peer's filters may take.
struct FilterLimits {
  const Clock& clock;
  unsigned shards = 1;  // each indexes the patterns
  std::size_t memory_bytes = proto::kMaxFilterMemoryBytes;
  Duration thread_time = std::chrono::seconds(1);
};

// The keys of one message type that a peer takes.
class KeyFilter {
 public:
  std::uint32_t type() const { return type_; }

  // Nothing when the allowance ran out first: ask again with the same `tried`, which starts at 0. Each call gets on.
  std::optional<bool> takes(std::string_view key, std::size_t& tried, MatchAllowance& allowance) const;

  // Every key that it takes has one of `anchors` at one of `places`. Both are sorted, without repeats.
  const std::vector<AnchorPlace>& places() const { return places_; }
  const std::vector<std::uint64_t>& anchors() const { return anchors_; }

  // Whether it takes a key depends on this many first bytes alone, if the rest is ASCII without any of stops(). That is
  // less than a whole key when all patterns are plain text, or that and then such as .* or [^.]+
  std::size_t deciding_bytes() const { return deciding_bytes_; }
  const std::bitset<128>& stops() const { return stops_; }

 private:
  friend class FilterCompiler;
  static constexpr std::uint32_t kNoExpression = UINT32_MAX;

  struct Pattern {
    std::uint64_t anchor;
    std::uint32_t text_offset;  // of its prefix, which its suffix follows
    std::uint16_t prefix_bytes;
    std::uint16_t suffix_bytes;
    std::uint32_t expression;  // for what lies between them
  };

  bool matches(const Pattern& pattern, std::string_view key, MatchAllowance& allowance) const;

  std::uint32_t type_ = 0;
  std::uint16_t deciding_bytes_ = 0;
  std::bitset<128> stops_;
  std::vector<Pattern> patterns_;  // by anchor
  std::string texts_;
  std::vector<KeyExpression> expressions_;  // patterns that differ only at their ends share one
  std::vector<AnchorPlace> places_;
  std::vector<std::uint64_t> anchors_;
};

using WireFilters = google::protobuf::RepeatedPtrField<multiplexer::KeyFilter>;

class KeyFilters {
 public:
  // Throws FilterRefused.
  KeyFilters(const WireFilters& wire, const FilterLimits& limits);

  // Null when the peer takes every key of that type.
  const KeyFilter* find(std::uint32_t type) const;
  const std::vector<KeyFilter>& all() const { return filters_; }

  // The most that they can grow to, with their part of the shards' indexes and the copy kept for PEER_STATUS.
  std::size_t memory_bytes() const { return memory_bytes_; }

 private:
  std::vector<KeyFilter> filters_;  // by type
  std::size_t memory_bytes_ = 0;
};

}  // namespace mx::dataplane
