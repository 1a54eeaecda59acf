#include "dataplane/routing/key_filter.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <span>

#include "proto/reserved.h"
#include "proto/text.h"

namespace mx::dataplane {
namespace {

[[noreturn]] void refuse_filter(std::uint32_t type, const std::string& cause) {
  throw FilterRefused("the key filter for type " + std::to_string(type) + " " + cause);
}

[[noreturn]] void refuse_pattern(std::uint32_t type, std::string_view pattern, const std::string& cause) {
  refuse_filter(type, "has the bad pattern " + proto::in_quotes(pattern) + ": " + cause);
}

template <typename Item>
void sort_without_repeats(std::vector<Item>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
  items.shrink_to_fit();
}

}  // namespace

// Stops at the pattern that passes a limit, so no more than one pattern's memory and time are spent beyond it.
class FilterCompiler {
 public:
  explicit FilterCompiler(const FilterLimits& limits) : limits_(limits) {}

  KeyFilter compile(const multiplexer::KeyFilter& wire) {
    if (wire.type() <= proto::message_type::kLastReserved) {
      refuse_filter(wire.type(), "is for a protocol type; types start at 100");
    }
    KeyFilter filter;
    filter.type_ = wire.type();
    filter.patterns_.reserve(wire.pattern_size());
    expression_numbers_.clear();
    charge(kFilterBytes + limits_.shards * kIndexBytes);
    for (const std::string& pattern : wire.pattern()) add(filter, pattern);
    std::ranges::sort(filter.patterns_, {}, &KeyFilter::Pattern::anchor);
    sort_without_repeats(filter.places_);
    sort_without_repeats(filter.anchors_);
    filter.texts_.shrink_to_fit();
    charge(limits_.shards * kIndexEntryBytes * (filter.anchors_.size() + filter.places_.size()));
    return filter;
  }

  std::size_t memory_bytes() const { return memory_bytes_; }

 private:
  static constexpr std::size_t kFilterBytes = 256;
  static constexpr std::size_t kPatternBytes = 96;  // a Pattern, its anchor, and a string of the wire's copy
  static constexpr std::size_t kIndexBytes = 256;
  static constexpr std::size_t kIndexEntryBytes = 64;

  void add(KeyFilter& filter, const std::string& pattern) {
    const PatternOutline outline = judge(filter.type_, pattern);
    const std::string text = outline.prefix + outline.suffix;
    charge(kPatternBytes + pattern.size() + text.size());
    const std::uint32_t expression =
        outline.middle.empty() ? KeyFilter::kNoExpression : find_expression(filter, pattern, outline);
    if ((unclocked_work_ += 1 + pattern.size() + outline.size) >= 4096) check_time();
    if (text.size() > proto::kMaxKeyBytes) return;  // it matches no key

    const std::optional<char> stop =
        outline.middle.empty() || !outline.suffix.empty() ? std::nullopt : filter.expressions_[expression].stop();
    if (stop) filter.stops_.set(*stop);
    const std::size_t deciding_bytes = outline.middle.empty() || stop ? text.size() + 1 : proto::kMaxKeyBytes;
    filter.deciding_bytes_ = std::max<std::size_t>(filter.deciding_bytes_, deciding_bytes);

    AnchorPlace place = AnchorPlace::whole_key();
    if (!outline.middle.empty()) {
      place = outline.prefix.size() >= outline.suffix.size() ? AnchorPlace::start(outline.prefix.size())
                                                             : AnchorPlace::end(outline.suffix.size());
    }
    filter.places_.push_back(place);
    filter.patterns_.push_back({filter.anchors_.emplace_back(place.hash_in(text)),
                                static_cast<std::uint32_t>(filter.texts_.size()),
                                static_cast<std::uint16_t>(outline.prefix.size()),
                                static_cast<std::uint16_t>(outline.suffix.size()), expression});
    filter.texts_ += text;
  }

  static PatternOutline judge(std::uint32_t type, const std::string& pattern) {
    if (pattern.size() > proto::kMaxPatternBytes) {
      refuse_filter(type, "has a pattern over " + std::to_string(proto::kMaxPatternBytes) + " bytes");
    }
    PatternOutline outline = outline_pattern(pattern);
    if (outline.size > PatternOutline::kMaxSize) {
      refuse_pattern(type, pattern,
                     "it is too large: with its repetitions written out it has over " +
                         std::to_string(PatternOutline::kMaxSize) + " characters and classes");
    }
    if (outline.steps > PatternOutline::kMaxSteps) {
      refuse_pattern(type, pattern,
                     "it is too slow to match: a key can take " + std::to_string(outline.steps) + " steps, and " +
                         std::to_string(PatternOutline::kMaxSteps) +
                         " are allowed; use * or + in place of a large {n}");
    }
    return outline;
  }

  std::uint32_t find_expression(KeyFilter& filter, const std::string& pattern, const PatternOutline& outline) {
    const auto [entry, is_new] = expression_numbers_.try_emplace(outline.middle, filter.expressions_.size());
    if (!is_new) return entry->second;
    try {
      charge(2 * sizeof(KeyExpression) + filter.expressions_.emplace_back(outline).memory_bytes());
    } catch (const std::invalid_argument& fault) {
      refuse_pattern(filter.type_, pattern, fault.what());
    }
    check_time();
    return entry->second;
  }

  void charge(std::size_t bytes) {
    if ((memory_bytes_ += bytes) <= limits_.memory_bytes) return;
    throw FilterRefused("the key filters are too large: they may take " +
                        std::to_string(limits_.memory_bytes / proto::kKiB) +
                        " KiB, the least of what is free of --max-memory, a quarter of it, and " +
                        std::to_string(proto::kMaxFilterMemoryBytes / proto::kMiB) + " MiB");
  }

  void check_time() {
    unclocked_work_ = 0;
    if (limits_.clock.thread_time() - began_ <= limits_.thread_time) return;
    throw CompilingTookTooLong("the key filters are too complex: a peer's may take " +
                               std::to_string(limits_.thread_time / std::chrono::milliseconds(1)) + " ms to compile");
  }

  const FilterLimits& limits_;
  const Duration began_ = limits_.clock.thread_time();
  std::size_t unclocked_work_ = 0;
  std::size_t memory_bytes_ = 0;
  absl::flat_hash_map<std::string_view, std::uint32_t> expression_numbers_;  // of the filter in hand
};

std::optional<bool> KeyFilter::takes(std::string_view key, std::size_t& tried, MatchAllowance& allowance) const {
  const std::size_t tried_before = tried;
  std::size_t passed = 0;
  for (const AnchorPlace place : places_) {
    if (place.least_key_bytes() > key.size()) break;
    const std::uint64_t anchor = place.hash_in(key);
    std::span<const Pattern> candidates(std::ranges::lower_bound(patterns_, anchor, {}, &Pattern::anchor),
                                        std::ranges::upper_bound(patterns_, anchor, {}, &Pattern::anchor));
    allowance.note_quick_work();
    const std::size_t skipped = std::min(tried - passed, candidates.size());
    passed += candidates.size();
    for (const Pattern& pattern : candidates.subspan(skipped)) {
      if (tried > tried_before && allowance.used_up()) return std::nullopt;
      if (matches(pattern, key, allowance)) return true;
      ++tried;
    }
  }
  return false;
}

bool KeyFilter::matches(const Pattern& pattern, std::string_view key, MatchAllowance& allowance) const {
  const std::string_view prefix(texts_.data() + pattern.text_offset, pattern.prefix_bytes);
  const std::string_view suffix(prefix.end(), pattern.suffix_bytes);
  allowance.note_quick_work();
  if (pattern.expression == kNoExpression) return key == prefix;
  if (key.size() < prefix.size() + suffix.size() || !key.starts_with(prefix) || !key.ends_with(suffix)) return false;
  bool asked_re2 = false;
  const bool result =
      expressions_[pattern.expression].matches(key, prefix.size(), key.size() - suffix.size(), asked_re2);
  if (asked_re2) allowance.note_slow_work();
  return result;
}

KeyFilters::KeyFilters(const WireFilters& wire, const FilterLimits& limits) {
  std::vector<const multiplexer::KeyFilter*> by_type;
  std::size_t patterns = 0;
  for (const multiplexer::KeyFilter& filter : wire) {
    by_type.push_back(&filter);
    patterns += filter.pattern_size();
  }
  if (by_type.size() > proto::kMaxFiltersPerPeer) {
    throw FilterRefused("a peer may have " + std::to_string(proto::kMaxFiltersPerPeer) + " key filters at most");
  }
  if (patterns > proto::kMaxPatternsPerPeer) {
    throw FilterRefused("a peer may have " + std::to_string(proto::kMaxPatternsPerPeer) + " key patterns at most");
  }
  std::sort(by_type.begin(), by_type.end(), [](const auto* a, const auto* b) { return a->type() < b->type(); });
  FilterCompiler compiler(limits);
  filters_.reserve(by_type.size());
  for (const multiplexer::KeyFilter* filter : by_type) {
    if (!filters_.empty() && filters_.back().type() == filter->type()) refuse_filter(filter->type(), "is given twice");
    filters_.push_back(compiler.compile(*filter));
  }
  memory_bytes_ = compiler.memory_bytes();
}

const KeyFilter* KeyFilters::find(std::uint32_t type) const {
  const auto found = std::partition_point(filters_.begin(), filters_.end(),
                                          [&](const KeyFilter& filter) { return filter.type() < type; });
  return found != filters_.end() && found->type() == type ? &*found : nullptr;
}

}  // namespace mx::dataplane
