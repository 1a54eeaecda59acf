// The two systems that mxbench serves itself. Each takes over the main thread until the process is killed.
#pragma once

#include "bench/link.h"

namespace mxbench {

// A connection's first byte says which side of the relay it is on, and is answered.
constexpr char kRelayFront = 'F';
constexpr char kRelayBack = 'B';
constexpr char kRelayWelcome = 'W';

// Copies the bytes of each connection to all on the other side, without looking at them. It reads up to
// `buffer_bytes` at a time. With `spin` it never sleeps.
[[noreturn]] void serve_relay(const Address& address, std::size_t buffer_bytes, bool spin);

// The same between the rings of two connections, which is all that it serves. It never sleeps.
[[noreturn]] void serve_ring_relay(const Address& address, std::size_t buffer_bytes);
std::unique_ptr<Link> make_rings_link();

enum class ProxyKind { kAll, kAny, kRoundTrip };

// Runs zmq_proxy() between XSUB and XPUB, PULL and PUSH, or ROUTER and DEALER.
[[noreturn]] void serve_zeromq_proxy(ProxyKind kind, const Address& front, const Address& back);

}  // namespace mxbench
