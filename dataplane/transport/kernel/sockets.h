// Listening and connecting sockets, and socket addresses. Any thread.
#pragma once

#include <functional>
#include <string>

#include "proto/descriptor.h"
#include "proto/network.h"

namespace mx::dataplane {

// Tries for half a second while the address is in use: the kernel takes a killed broker's io_uring apart after the
// process has gone, and its listeners stay until then. A failure leaves errno.
bool bind_patiently(const std::function<bool()>& binds);

// `host` is an address or a name. Accepted sockets inherit TCP_NODELAY and keepalive. Throws std::runtime_error.
Descriptor listen_on(const std::string& host, std::uint16_t port);

// A non-blocking socket that has begun to connect, with a listener's options. Throws std::system_error.
Descriptor connect_to(const proto::SocketAddress& remote);

proto::SocketAddress local_address(int socket);
// Also after a reset, when getpeername() has forgotten it.
proto::SocketAddress remote_address(int socket);

}  // namespace mx::dataplane
