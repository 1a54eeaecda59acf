// The default transport: multishot accept and receive, a buffer ring, and one submit a turn. Shard thread.
#pragma once

#include <memory>

#include "dataplane/transport/kernel/socket_transport.h"
#include "dataplane/transport/uring/zero_copy.h"

namespace mx::dataplane {

// `pool` is the shard's. Throws std::system_error where io_uring is forbidden or too old.
std::unique_ptr<SocketTransport> make_uring_transport(BlockPool& pool, ZeroCopyOptions zero_copy = {});

}  // namespace mx::dataplane
