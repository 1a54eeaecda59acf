// The literal keys of streams and device channels, as the broker's key filters want them. Any thread.
#pragma once

#include <string>
#include <string_view>

#include "proto/bounds.h"
#include "proto/text.h"

namespace multiplexer::flow {

inline constexpr std::string_view KEY_RULE = "a key is at most 256 bytes of UTF-8 text without control characters";

inline bool is_valid_key(std::string_view key) {
  return key.size() <= mx::proto::kMaxKeyBytes && mx::proto::printable(key) == key;
}

// The RE2 pattern that matches `key` and nothing else.
inline std::string literal_pattern(std::string_view key) {
  std::string pattern;
  for (const char letter : key) {
    if (std::string_view(R"(\.^$|?*+()[]{})").find(letter) != std::string_view::npos) {
      pattern += '\\';
    }
    pattern += letter;
  }
  return pattern;
}

}  // namespace multiplexer::flow
