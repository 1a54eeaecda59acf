#include "control/log/levels.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <optional>

namespace mx::log {
namespace {

constexpr std::array kLevelNames{"", "DEBUG", "INFO", "OK", "WARNING", "ERROR", "CRITICAL"};
constexpr std::array kVerbosityNames{"ZERO", "LOW", "MEDIUM", "HIGH", "CHATTERBOX"};
constexpr std::array kByVerbosity{Level::kError, Level::kWarning, Level::kInfo, Level::kDebug};

template <typename Names>
std::optional<std::size_t> place_in(const Names& names, absl::string_view word) {
  const auto found = std::find(names.begin(), names.end(), word);
  return word.empty() || found == names.end() ? std::nullopt : std::optional<std::size_t>(found - names.begin());
}

std::optional<Level> least_level(const std::string& word) {
  if (unsigned number = 0; absl::SimpleAtoi(word, &number)) return kByVerbosity[std::min(number, 3U)];
  const auto number = place_in(kLevelNames, word);
  return number ? std::optional(static_cast<Level>(*number)) : std::nullopt;
}

}  // namespace

const char* name_of(Level level) { return kLevelNames[static_cast<std::size_t>(level)]; }

Levels::Levels(Level least) : on_(~0ULL << static_cast<unsigned>(least)) {}

bool Levels::apply(const std::string& setting, bool about_all) {
  const std::string upper = absl::AsciiStrToUpper(setting);
  if (const auto least = least_level(upper)) {
    *this = Levels(*least);
    return true;
  }
  auto on = on_;
  for (const absl::string_view item : absl::StrSplit(upper, ',', absl::SkipWhitespace())) {
    const std::size_t colon = item.find(':');
    const bool has_level = colon != absl::string_view::npos;
    const absl::string_view word = absl::StripAsciiWhitespace(has_level ? item.substr(colon + 1) : item);
    const auto verbosity = place_in(kVerbosityNames, absl::StripSuffix(word, "VERBOSITY"));
    const auto level = place_in(kLevelNames, has_level ? absl::StripAsciiWhitespace(item.substr(0, colon)) : "DEBUG");
    if (!verbosity || !level) return false;
    on[*level] = *verbosity > 0;
    if (about_all && !has_level) on = *verbosity > 0 ? ~0ULL : 0;
  }
  on_ = on;
  return true;
}

}  // namespace mx::log
