// Broker addresses as text: `host:port`, or `[address]:port` for IPv6. Any thread.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

namespace multiplexer {

// Returns the host, without brackets and empty for ":1980", and the port. Throws std::invalid_argument with the cause.
std::pair<std::string, std::uint16_t> parse_endpoint(const std::string& text);

// The same, for a text that may leave the port out.
std::pair<std::string, std::uint16_t> parse_endpoint(const std::string& text, std::uint16_t default_port);

std::string format_endpoint(const std::string& host, std::uint16_t port);

}  // namespace multiplexer
