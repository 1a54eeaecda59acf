// The values of flags, from text. Each throws std::invalid_argument with what it expected. Any thread.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dataplane/clock.h"

namespace mx::control {

std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most);
// A negative number counts as 0, as it does for the Multiplexer.
dataplane::Duration parse_seconds(std::string_view text);
// "1048576", "64M", "1.5 GiB" or "100MB". K, M, G and T are powers of 1024 unless a plain B follows.
std::uint64_t parse_size(std::string_view text, std::uint64_t least, std::uint64_t most);
// "2-5,8"
std::vector<unsigned> parse_cpus(std::string_view text);

}  // namespace mx::control
