// Splits the lists that properties and flags hold. Any thread.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace multiplexer::device {

// The items between separators, without the blanks around them; empty ones are left out.
inline std::vector<std::string> split(std::string_view text, char separator) {
  constexpr std::string_view BLANKS = " \t\r\n";
  std::vector<std::string> items;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), item.size() + 1));
    if (const std::size_t first = item.find_first_not_of(BLANKS); first != std::string_view::npos) {
      items.emplace_back(item.substr(first, item.find_last_not_of(BLANKS) - first + 1));
    }
  }
  return items;
}

}  // namespace multiplexer::device
