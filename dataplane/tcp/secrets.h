// Numbers that an attacker must not guess: initial sequence numbers, ports and SYN cookies. The stack's thread.
#pragma once

#include <optional>

#include "dataplane/tcp/packet.h"
#include "dataplane/tcp/types.h"

namespace mx::tcp {

// A cookie is good for the period in which it was made, and the next.
inline constexpr Duration kCookiePeriod = std::chrono::seconds(64);

// A key from the operating system's generator.
SecretKey random_secret();

// RFC 6528 3.
std::uint32_t initial_sequence(const Config& config, const Flow& flow, Time now);
// Hides the host's clock (RFC 7323 7.1). The same for each use of a flow, so that its timestamps keep rising.
std::uint32_t timestamp_offset(const Config& config, const Flow& flow);
// Where the search for a free local port starts (RFC 6056 3.3.3).
std::uint32_t port_offset(const Config& config, const Endpoint& remote);

// A sequence number for the SYN-ACK that holds what the SYN offered, so that we need not (RFC 4987 3.6).
std::uint32_t make_cookie(const Config& config, const Segment& syn, Time now);
// What the SYN offered, its MSS rounded down, if this segment acknowledges a cookie of ours.
std::optional<SynOptions> check_cookie(const Config& config, const Segment& ack, Time now);

}  // namespace mx::tcp
