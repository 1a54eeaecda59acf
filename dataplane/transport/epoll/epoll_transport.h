// The transport for hosts that forbid io_uring. Shard thread.
#pragma once

#include <memory>

#include "dataplane/transport/kernel/socket_transport.h"

namespace mx::dataplane {

// Throws std::system_error.
std::unique_ptr<SocketTransport> make_epoll_transport();

}  // namespace mx::dataplane
