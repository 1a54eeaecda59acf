#include "dataplane/routing/key_expression.h"

#include <re2/re2.h>

#include <algorithm>
#include <stdexcept>

#include "proto/bounds.h"
#include "proto/text.h"

namespace mx::dataplane {
namespace {

constexpr std::size_t kLargestProgramBytes = 1536 * proto::kKiB;  // about 130,000 instructions

std::unique_ptr<RE2> compile_within(std::string_view expression, std::size_t memory_bytes) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_never_capture(true);
  options.set_max_mem(static_cast<std::int64_t>(memory_bytes));
  return std::make_unique<RE2>(re2::StringPiece(expression.data(), expression.size()), options);
}

bool matches_between(const RE2& expression, std::string_view key, std::size_t begin, std::size_t end) {
  return expression.Match({key.data(), key.size()}, begin, end, RE2::ANCHOR_BOTH, nullptr, 0);
}

std::optional<char> stop_of(std::string_view middle) {
  if (!middle.ends_with('*') && !middle.ends_with('+')) return std::nullopt;
  middle.remove_suffix(1);
  if (middle == ".") return '\n';
  constexpr std::string_view kSeparators = "./:_|,";
  const bool is_negated = middle.starts_with("[^") && middle.ends_with(']');
  const bool has_one = middle.size() == 4 || (middle.size() == 5 && middle[2] == '\\');
  if (!is_negated || !has_one || kSeparators.find(middle.end()[-2]) == std::string_view::npos) return std::nullopt;
  return middle.end()[-2];
}

}  // namespace

KeyExpression::KeyExpression(const PatternOutline& outline)
    : stop_(stop_of(outline.middle)), may_be_empty_(outline.middle.ends_with('*')), required_(outline.required) {
  if (stop_) return;
  std::size_t allowed_bytes = kLargestProgramBytes;
  compiled_ = compile_within(outline.middle, allowed_bytes);
  if (!compiled_->ok()) throw std::invalid_argument(proto::printable(compiled_->error()));

  // RE2 does not tell how far its state cache has grown, so it gets just the room that an ordinary pattern of this
  // size needs. Where that is too little it matches without the cache.
  const auto instructions = static_cast<std::size_t>(compiled_->ProgramSize());
  const std::size_t fitting_bytes =
      std::min(12 * proto::kKiB + 512 * instructions, 256 * proto::kKiB + 48 * instructions);
  if (fitting_bytes < allowed_bytes) {
    if (auto fitted = compile_within(outline.middle, fitting_bytes); fitted->ok()) {
      compiled_ = std::move(fitted);
      allowed_bytes = fitting_bytes;
    }
  }
  // A match of a whole text uses one of the four caches, which gets a third (re2.h, max_mem), and the one-pass table
  // at most a sixth. The parsed pattern is outside RE2's figure.
  memory_bytes_ = allowed_bytes / 2 + 16 * instructions + 2 * proto::kKiB + 96 * outline.middle.size() +
                  8 * proto::kKiB * outline.unicode_classes;
}

KeyExpression::KeyExpression(KeyExpression&&) noexcept = default;
KeyExpression::~KeyExpression() = default;

bool KeyExpression::matches(std::string_view key, std::size_t begin, std::size_t end, bool& asked_re2) const {
  const std::string_view text = key.substr(begin, end - begin);
  if (compiled_) {
    if (text.find(required_) == std::string_view::npos) return false;
    asked_re2 = true;
    return matches_between(*compiled_, key, begin, end);
  }
  if (text.empty() || text.find(*stop_) != std::string_view::npos) return text.empty() && may_be_empty_;
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return true;
  // No class takes what RE2 does not hold for UTF-8.
  static const RE2* const any_text = compile_within("(?s).*", 64 * proto::kKiB).release();
  asked_re2 = true;
  return matches_between(*any_text, key, begin, end);
}

}  // namespace mx::dataplane
