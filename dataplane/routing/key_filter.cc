#include "dataplane/routing/key_filter.h"

#include <re2/re2.h>
#include <re2/set.h>

#include <algorithm>
#include <cctype>

#include "proto/bounds.h"
#include "proto/reserved.h"
#include "proto/text.h"

namespace mx::dataplane {
namespace {

// A shard indexes each prefix, so this bounds what one filter costs it when a peer joins.
constexpr std::size_t kMaxPrefixes = 64;

struct LiteralStart {
  std::string text;
  bool is_whole = false;
};

// Errs on the short side: only ASCII counts, and nothing at all before an alternation.
LiteralStart literal_start(std::string_view pattern) {
  LiteralStart start;
  std::size_t at = 0;
  for (; at < pattern.size(); ++at) {
    const auto byte = static_cast<unsigned char>(pattern[at]);
    const auto next = static_cast<unsigned char>(at + 1 < pattern.size() ? pattern[at + 1] : 0);
    if (byte == '\\' && next < 0x80 && std::ispunct(next) != 0) {
      start.text += pattern[++at];
    } else if (byte < 0x80 && std::string_view("\\.+*?()|[]{}^$").find(pattern[at]) == std::string_view::npos) {
      start.text += pattern[at];
    } else {
      break;
    }
  }
  start.is_whole = at == pattern.size();
  if (start.is_whole) return start;
  if (pattern.find('|') != std::string_view::npos) return {};
  // A repetition takes the last byte with it, even from behind a flag group or an empty \Q\E.
  if (!start.text.empty() && pattern[at] != '.' && pattern[at] != '[') start.text.pop_back();
  return start;
}

RE2::Options expression_options(std::size_t memory_bytes) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_never_capture(true);
  options.set_max_mem(static_cast<std::int64_t>(memory_bytes));
  return options;
}

[[noreturn]] void refuse_filter(std::uint32_t type, const std::string& cause) {
  throw FilterRefused("the key filter for type " + std::to_string(type) + " " + cause);
}

}  // namespace

class KeyFilter::Expressions {
 public:
  Expressions(std::uint32_t type, std::vector<std::string> patterns, std::size_t memory_limit_bytes)
      : patterns_(std::move(patterns)) {
    // RE2 takes one figure for the program and its state cache. This leaves the cache room for ordinary patterns.
    memory_bytes_ = 48 * proto::kKiB;
    for (const std::string& pattern : patterns_) memory_bytes_ += 256 * pattern.size();
    for (;; memory_bytes_ *= 8) {
      memory_bytes_ = std::min(memory_bytes_, memory_limit_bytes);
      if (memory_bytes_ > 0 && compile(type)) return;  // to RE2, 0 means no limit
      if (memory_bytes_ == memory_limit_bytes) {
        refuse_filter(type, "is too complex: a peer's patterns may take " +
                                std::to_string(proto::kMaxFilterMemoryBytes / proto::kMiB) + " MiB");
      }
    }
  }

  bool match(std::string_view key) const {
    const re2::StringPiece text(key.data(), key.size());
    RE2::Set::ErrorInfo error{RE2::Set::kNoError};
    if (set_->Match(text, nullptr, &error)) return true;
    if (error.kind == RE2::Set::kNoError) return false;
    // Running out of memory is not "no match". A single expression has a slower way that needs none.
    return std::any_of(patterns_.begin(), patterns_.end(), [&](const std::string& pattern) {
      return RE2::FullMatch(text, RE2(pattern, expression_options(memory_bytes_)));
    });
  }

  std::size_t memory_bytes() const { return memory_bytes_; }

 private:
  bool compile(std::uint32_t type) {
    set_ = std::make_unique<RE2::Set>(expression_options(memory_bytes_), RE2::ANCHOR_BOTH);
    for (const std::string& pattern : patterns_) {
      if (std::string error; set_->Add(pattern, &error) < 0) {
        refuse_filter(type, "has the bad pattern " + proto::in_quotes(pattern) + ": " + proto::printable(error));
      }
    }
    return set_->Compile();
  }

  std::vector<std::string> patterns_;
  std::unique_ptr<RE2::Set> set_;
  std::size_t memory_bytes_;
};

KeyFilter::KeyFilter(const multiplexer::KeyFilter& wire, std::size_t memory_limit_bytes) : type_(wire.type()) {
  if (type_ <= proto::message_type::kLastReserved) refuse_filter(type_, "is for a protocol type; types start at 100");
  std::vector<std::string> expressions;
  for (const std::string& pattern : wire.pattern()) {
    if (pattern.size() > proto::kMaxPatternBytes) {
      refuse_filter(type_, "has a pattern over " + std::to_string(proto::kMaxPatternBytes) + " bytes");
    }
    LiteralStart start = literal_start(pattern);
    memory_bytes_ += 2 * (pattern.size() + 2 * sizeof(std::string));  // ours, and the copy kept for PEER_STATUS
    if (start.is_whole) {
      literals_.insert(start.text);
    } else {
      expressions.push_back(pattern);
    }
    if (prefixes_.size() <= kMaxPrefixes) prefixes_.push_back(std::move(start.text));
  }
  if (prefixes_.size() > kMaxPrefixes) prefixes_ = {""};
  std::sort(prefixes_.begin(), prefixes_.end());
  prefixes_.erase(std::unique(prefixes_.begin(), prefixes_.end()), prefixes_.end());

  if (expressions.empty()) return;
  expressions_ = std::make_unique<Expressions>(type_, std::move(expressions), memory_limit_bytes);
  memory_bytes_ += expressions_->memory_bytes();
}

KeyFilter::KeyFilter(KeyFilter&&) noexcept = default;
KeyFilter::~KeyFilter() = default;

bool KeyFilter::is_literal(std::string_view pattern) { return literal_start(pattern).is_whole; }

bool KeyFilter::takes(std::string_view key) const {
  return literals_.contains(absl::string_view(key.data(), key.size())) || (expressions_ && expressions_->match(key));
}

KeyFilters::KeyFilters(const WireFilters& wire) {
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
  for (const multiplexer::KeyFilter* filter : by_type) {
    if (!filters_.empty() && filters_.back().type() == filter->type()) refuse_filter(filter->type(), "is given twice");
    const std::size_t left_bytes = proto::kMaxFilterMemoryBytes - std::min(memory_bytes_, proto::kMaxFilterMemoryBytes);
    memory_bytes_ += filters_.emplace_back(*filter, left_bytes).memory_bytes();
  }
}

const KeyFilter* KeyFilters::find(std::uint32_t type) const {
  const auto found = std::partition_point(filters_.begin(), filters_.end(),
                                          [&](const KeyFilter& filter) { return filter.type() < type; });
  return found != filters_.end() && found->type() == type ? &*found : nullptr;
}

}  // namespace mx::dataplane
