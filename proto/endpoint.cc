#include "multiplexer/endpoint.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <stdexcept>

#include "proto/network.h"
#include "proto/text.h"

namespace multiplexer {
namespace {

std::pair<std::string, std::uint16_t> split_endpoint(const std::string& text, std::optional<std::uint16_t> port) {
  const auto malformed = [&](const std::string& cause) {
    return std::invalid_argument("bad address " + mx::proto::in_quotes(text) + ": " + cause);
  };
  if (text.empty()) throw malformed("it is empty");
  if (std::any_of(text.begin(), text.end(), [](unsigned char byte) { return byte <= ' ' || byte == 0x7F; })) {
    throw malformed("it holds a space or a control character");
  }

  std::string host;
  std::size_t host_end = 0;
  if (text.front() == '[') {
    host_end = text.find(']');
    if (host_end == std::string::npos) throw malformed("the closing bracket is missing");
    host = text.substr(1, host_end++ - 1);
    const std::string address = host.substr(0, host.find('%'));  // a zone may follow
    if (address.find(':') == std::string::npos || !mx::proto::IpAddress::parse(address)) {
      throw malformed("brackets are for IPv6 addresses only");
    }
    if (host_end != text.size() && text[host_end] != ':') throw malformed("only :PORT may follow the bracket");
  } else {
    if (text.find('/') != std::string::npos) throw malformed("write HOST:PORT, not a URL or a path");
    if (text.find(':') != text.rfind(':')) throw malformed("an IPv6 address goes in brackets, as in [::1]:1980");
    if (text.find_first_of("[]") != std::string::npos) throw malformed("brackets are for IPv6 addresses only");
    host_end = std::min(text.find(':'), text.size());
    host = text.substr(0, host_end);
  }

  if (host_end != text.size()) {
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + host_end + 1, end, port.emplace());
    if (error != std::errc() || stop != end) throw malformed("the port must be a number from 0 to 65535");
  }
  if (!port) throw malformed("the port is missing; write HOST:PORT");
  return {host, *port};
}

}  // namespace

std::pair<std::string, std::uint16_t> parse_endpoint(const std::string& text) {
  return split_endpoint(text, std::nullopt);
}

std::pair<std::string, std::uint16_t> parse_endpoint(const std::string& text, std::uint16_t default_port) {
  return split_endpoint(text, default_port);
}

std::string format_endpoint(const std::string& host, std::uint16_t port) {
  return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" + std::to_string(port);
}

}  // namespace multiplexer
