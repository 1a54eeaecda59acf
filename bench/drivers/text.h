// Reading the CRLF-terminated lines that the NATS and Redis protocols are made of. Any thread.
#pragma once

#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "proto/text.h"

namespace mxbench {

constexpr std::string_view kCrlf = "\r\n";

// Removes the first line from `input` and returns it without its end; nothing while it is incomplete.
inline std::optional<std::string_view> take_line(std::string_view& input) {
  const std::size_t end = input.find(kCrlf);
  if (end == std::string_view::npos) {
    return std::nullopt;
  }
  const std::string_view line = input.substr(0, end);
  input.remove_prefix(end + kCrlf.size());
  return line;
}

// The same for a line of a known size, which may hold any bytes.
inline std::optional<std::string_view> take_block(std::string_view& input, std::size_t size) {
  if (input.size() < size + kCrlf.size()) {
    return std::nullopt;
  }
  const std::string_view block = input.substr(0, size);
  input.remove_prefix(size + kCrlf.size());
  return block;
}

inline std::uint32_t parse_count(std::string_view digits) {
  std::uint32_t count = 0;
  const char* end = digits.data() + digits.size();
  if (const auto result = std::from_chars(digits.data(), end, count); result.ec != std::errc{} || result.ptr != end) {
    throw std::runtime_error(fmt::format("the broker sent {} where a number belongs", mx::proto::in_quotes(digits)));
  }
  return count;
}

}  // namespace mxbench
