#include "dataplane/routing/pattern_outline.h"

#include <absl/strings/ascii.h>
#include <utf8cpp/utf8/core.h>

#include <algorithm>
#include <span>
#include <vector>

#include "proto/bounds.h"

namespace mx::dataplane {
namespace {

constexpr std::size_t kEndless = SIZE_MAX;
constexpr std::size_t kHugeCount = 1 << 30;     // counts stop here, so that their products fit
constexpr std::size_t kUnicodeClassWeight = 4;  // it is many byte ranges to RE2

struct Element;
using Sequence = std::vector<Element>;

struct Element {
  enum class Kind : std::uint8_t { kCharacter, kClass, kUnicodeClass, kAssertion, kGroup };

  std::size_t copies() const { return std::max<std::size_t>(most == kEndless ? least : most, 1); }

  Kind kind = Kind::kClass;
  std::size_t begin = 0;   // in the pattern
  std::string_view text;   // what it stands for, when it is one character that may be cut off the pattern
  bool is_anchor = false;  // a ^ or $ that may be cut off
  std::size_t least = 1;
  std::size_t most = 1;
  std::vector<Sequence> branches;
};

// Splits a pattern where RE2 does. It need not notice every fault, since no faulty part is ever plain text.
class PatternParser {
 public:
  explicit PatternParser(std::string_view pattern) : pattern_(pattern) {}

  // Up to the end, or the `)` of a group.
  std::vector<Sequence> branches(bool in_group) {
    std::vector<Sequence> result(1);
    bool has_flags = false;
    while (at_ < pattern_.size() && !(in_group && take(")"))) {
      if (take("|")) {
        result.emplace_back();
      } else if (take_flags()) {
        has_flags = true;
        tie_to_what_follows(result.back());
      } else if (!take_repetition(result.back()) && !take_quotation(result.back())) {
        Element& added = result.back().emplace_back(element());
        if (has_flags) added.text = {};
      }
    }
    return result;
  }

  std::size_t unicode_classes = 0;

 private:
  using Kind = Element::Kind;

  std::string_view rest() const { return pattern_.substr(at_); }
  bool take(std::string_view text) {
    if (!rest().starts_with(text)) return false;
    at_ += text.size();
    return true;
  }
  void skip_past(std::string_view text) {
    const std::size_t found = pattern_.find(text, at_);
    at_ = found == std::string_view::npos ? pattern_.size() : found + text.size();
  }
  std::string_view take_character() {
    const std::size_t begin = at_;
    if (at_ < pattern_.size() && static_cast<unsigned char>(pattern_[at_++]) >= 0xC0) {
      while (at_ < pattern_.size() && (pattern_[at_] & 0xC0) == 0x80) ++at_;
    }
    return pattern_.substr(begin, at_ - begin);
  }

  // Flags and an empty quotation are no element: a repetition behind them takes the one before.
  void tie_to_what_follows(Sequence& sequence) {
    if (sequence.empty()) sequence.push_back({.kind = Kind::kAssertion});
    sequence.back().text = {};
    sequence.back().is_anchor = false;
  }

  bool take_flags() {
    if (!rest().starts_with("(?")) return false;
    const std::size_t end = pattern_.find_first_not_of("imsU-", at_ + 2);
    if (end == std::string_view::npos || pattern_[end] != ')') return false;
    at_ = end + 1;
    return true;
  }

  bool take_quotation(Sequence& sequence) {
    const std::size_t begin = at_;
    if (!take("\\Q")) return false;
    if (rest().empty() || rest().starts_with("\\E")) tie_to_what_follows(sequence);
    for (; at_ < pattern_.size() && !take("\\E"); take_character()) {
      sequence.push_back({.kind = Kind::kCharacter, .begin = begin});
    }
    return true;
  }

  bool take_count(std::size_t& count) {
    const std::size_t begin = at_;
    for (count = 0; at_ < pattern_.size() && absl::ascii_isdigit(pattern_[at_]); ++at_) {
      count = std::min(10 * count + (pattern_[at_] - '0'), kHugeCount);
    }
    return at_ == begin + 1 || (at_ > begin && pattern_[begin] != '0');
  }

  // To RE2, a brace that does not begin {n}, {n,} or {n,m} is text.
  bool take_counts(std::size_t& least, std::size_t& most) {
    const std::size_t begin = at_;
    if (take("{") && take_count(least)) {
      most = rest().starts_with(",") ? kEndless : least;
      if (take("}") || take(",}") || (take(",") && take_count(most) && take("}"))) return true;
    }
    at_ = begin;
    return false;
  }

  bool take_repetition(Sequence& sequence) {
    const std::size_t begin = at_;
    std::size_t least = 0;
    std::size_t most = kEndless;
    if (take("+")) {
      least = 1;
    } else if (take("?")) {
      most = 1;
    } else if (!take("*") && !take_counts(least, most)) {
      return false;
    }
    take("?");
    if (sequence.empty()) sequence.push_back({.begin = begin});  // a fault, which must stay in one piece
    Element& last = sequence.back();
    Element repeated{.kind = Kind::kGroup, .begin = last.begin, .least = least, .most = most};
    repeated.branches.emplace_back().push_back(std::move(last));
    last = std::move(repeated);
    return true;
  }

  Element element() {
    Element result{.begin = at_};
    if (take("(")) {
      if (take("?")) skip_past(rest().starts_with("P") || rest().starts_with("<") ? ">" : ":");
      result.kind = Kind::kGroup;
      result.branches = branches(true);
    } else if (take("[")) {
      result.kind = bracketed_class();
    } else if (take("^") || take("$") || take("\\A") || take("\\z") || take("\\b") || take("\\B")) {
      result.kind = Kind::kAssertion;
      result.is_anchor = pattern_[result.begin] != '\\';
    } else if (take("\\")) {
      const bool is_punctuation = !rest().empty() && absl::ascii_ispunct(rest().front());
      if (is_punctuation) result.text = rest().substr(0, 1);
      result.kind = escape();
    } else if (const std::string_view character = take_character(); character.find_first_of(".{)") != 0) {
      result.kind = Kind::kCharacter;
      if (utf8::is_valid(character.begin(), character.end())) result.text = character;
    }
    return result;
  }

  // From behind the backslash.
  Kind escape() {
    if (take("p") || take("P")) {
      take("{") ? skip_past("}") : void(take_character());
      ++unicode_classes;
      return Kind::kUnicodeClass;
    }
    if (take("x")) {
      take("{") ? skip_past("}") : void(at_ = std::min(at_ + 2, pattern_.size()));
      return Kind::kCharacter;
    }
    const auto is_octal = [&] { return at_ < pattern_.size() && pattern_[at_] >= '0' && pattern_[at_] <= '7'; };
    if (!is_octal()) return take_character().find_first_of("dDsSwWC") == 0 ? Kind::kClass : Kind::kCharacter;
    for (int digits = 0; digits < 3 && is_octal(); ++digits) ++at_;
    return Kind::kCharacter;
  }

  // From behind the bracket.
  Kind bracketed_class() {
    const std::size_t unicode_classes_before = unicode_classes;
    std::size_t other_than_ascii = 0;
    const auto take_member = [&] {
      const std::size_t begin = at_;
      const Kind kind = take("\\") ? escape() : (take_character(), Kind::kCharacter);
      if (at_ > begin && (!absl::ascii_isascii(pattern_[begin]) || at_ - begin > 4)) ++other_than_ascii;
      return kind;
    };
    take("^");
    for (bool first = true; at_ < pattern_.size() && (first || !take("]")); first = false) {
      if (rest().starts_with("[:") && rest().find(":]", 2) != std::string_view::npos) {
        take("[:");
        skip_past(":]");
      } else if (take_member() == Kind::kCharacter && !rest().starts_with("-]") && take("-")) {
        take_member();
      }
    }
    return unicode_classes > unicode_classes_before || other_than_ascii > 16 ? Kind::kUnicodeClass : Kind::kClass;
  }

  const std::string_view pattern_;
  std::size_t at_ = 0;
};

std::size_t expanded_size(std::span<const Element> sequence) {
  std::size_t total = 0;
  for (const Element& element : sequence) {
    std::size_t once = element.kind == Element::Kind::kUnicodeClass ? kUnicodeClassWeight : 0;
    for (const Sequence& branch : element.branches) once += std::max<std::size_t>(expanded_size(branch), 1);
    total = std::min(total + std::clamp<std::size_t>(once, 1, kHugeCount) * element.copies(), kHugeCount);
  }
  return total;
}

class StepCounter {
 public:
  // The places in a key where a match may have got to.
  struct Reach {
    std::size_t first = 0;
    std::size_t last = 0;
  };

  Reach walk(std::span<const Element> sequence, Reach reach, bool in_copies) {
    for (const Element& element : sequence) {
      std::size_t first_after = reach.first;
      for (std::size_t copy = 1; copy <= element.copies(); ++copy) {
        if (element.most == kEndless && copy == element.copies()) reach.last = proto::kMaxKeyBytes;
        reach = walk_once(element, reach, in_copies || element.most != 1);
        if (copy <= element.least) first_after = reach.first;
      }
      reach.first = first_after;
    }
    return reach;
  }

  std::size_t steps() const { return parts_ / kPartsOfAStep; }

 private:
  // Text that is written out counts for one part: few attempts get far into it at the same time.
  static constexpr std::size_t kPartsOfAStep = 16;

  Reach walk_once(const Element& element, Reach reach, bool in_copies) {
    if (element.kind == Element::Kind::kGroup) {
      Reach after{SIZE_MAX, reach.last};
      for (const Sequence& branch : element.branches) {
        if (branch.empty()) count(reach, kPartsOfAStep);
        const Reach end = walk(branch, reach, in_copies);
        after = {std::min(after.first, end.first), std::max(after.last, end.last)};
      }
      return after;
    }
    const std::size_t weight = element.kind == Element::Kind::kUnicodeClass ? kUnicodeClassWeight : 1;
    count(reach, element.kind == Element::Kind::kCharacter && !in_copies ? 1 : weight * kPartsOfAStep);
    return element.kind == Element::Kind::kAssertion ? reach : Reach{reach.first + 1, reach.last + 1};
  }

  void count(Reach reach, std::size_t parts) {
    const std::size_t end = std::min(reach.last + 1, proto::kMaxKeyBytes);
    parts_ += parts * (end - std::min(reach.first, end));
  }

  std::size_t parts_ = 0;
};

std::string longest_text(std::span<const Element> sequence) {
  std::string longest;
  std::string current;
  for (const Element& element : sequence) {
    if (element.text.empty()) current.clear();
    current += element.text;
    if (current.size() > longest.size()) longest = current;
  }
  return longest;
}

}  // namespace

PatternOutline outline_pattern(std::string_view pattern) {
  PatternParser parser(pattern);
  std::vector<Sequence> branches = parser.branches(false);
  Sequence whole;
  if (branches.size() == 1) {
    whole = std::move(branches.front());
  } else {
    whole.push_back({.kind = Element::Kind::kGroup, .branches = std::move(branches)});
  }

  PatternOutline outline{.unicode_classes = parser.unicode_classes};
  std::span<const Element> middle = whole;
  std::size_t end = pattern.size();
  const auto is_anchor = [&](const Element& element, char sign) {
    return element.is_anchor && pattern[element.begin] == sign;
  };
  const auto cut_last = [&] {
    end = middle.back().begin;
    middle = middle.first(middle.size() - 1);
  };
  // The whole key must match anyway.
  if (!middle.empty() && is_anchor(middle.front(), '^')) middle = middle.subspan(1);
  if (!middle.empty() && is_anchor(middle.back(), '$')) cut_last();
  for (; !middle.empty() && !middle.front().text.empty(); middle = middle.subspan(1)) {
    outline.prefix += middle.front().text;
  }
  if (middle.empty()) return outline;
  for (; !middle.back().text.empty(); cut_last()) outline.suffix.insert(0, middle.back().text);

  outline.middle = pattern.substr(middle.front().begin, end - middle.front().begin);
  outline.required = longest_text(middle);
  outline.size = expanded_size(middle);
  if (outline.size > PatternOutline::kMaxSize) return outline;
  StepCounter counter;
  counter.walk(middle, {}, false);
  outline.steps = counter.steps();
  return outline;
}

}  // namespace mx::dataplane
