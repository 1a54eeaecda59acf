// The default transport: multishot accept and receive, a buffer ring, and one submit a turn. Shard thread.
#pragma once

#include <memory>

#include "dataplane/transport/kernel/socket_transport.h"

namespace mx::dataplane {

// Throws std::system_error where io_uring is forbidden or too old.
std::unique_ptr<SocketTransport> make_uring_transport();

}  // namespace mx::dataplane
