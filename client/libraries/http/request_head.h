// Parses the head of an HTTP/1.x request (RFC 9112). A pure function; any thread.
#pragma once

#include <cstddef>
#include <string_view>

namespace mx::http {

inline constexpr std::size_t kMaxHeadBytes = 8192;

struct RequestHead {
  enum class Kind { kIncomplete, kGet, kHead, kOptions, kOtherMethod, kMalformed, kTooLarge };
  Kind kind;
  std::string_view target;  // for the three methods that are served: a part of the input
};

// Skips a leading header of the PROXY protocol, which load balancers put before their probes too.
// `received` is all that the connection has sent so far. More input never changes a result other than kIncomplete.
RequestHead parse_request_head(std::string_view received);

}  // namespace mx::http
