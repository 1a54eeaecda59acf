// Makes users' bytes safe to show in a log line or on a terminal. Any thread.
#pragma once

#include <string>
#include <string_view>

namespace mx::proto {

// Valid UTF-8 on one line: control characters, and the bytes of anything that is not UTF-8, become \n or \xNN.
std::string printable(std::string_view bytes);

// The same, for between the quotes of a JSON string or a Prometheus label.
std::string escaped(std::string_view bytes);

// Printable, in double quotes, cut to 200 bytes: for naming a value in an error.
std::string in_quotes(std::string_view bytes);

}  // namespace mx::proto
