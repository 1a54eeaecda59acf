// Reads the lines of --config. CLI11's own reader would split `2,5` or `-m 256` into a list and keep the last part.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace mx::control {

struct ConfigLine {
  std::string name;
  std::string value;
};

// Throws std::runtime_error, with the line's number, for a line that is not `name = value` or repeats a name, and for
// a name that `is_flag` does not know.
std::vector<ConfigLine> parse_config(std::string_view text, const std::function<bool(const std::string&)>& is_flag);

}  // namespace mx::control
