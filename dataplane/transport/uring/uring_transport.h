// The default transport: multishot accept and receive, a buffer ring, and one submit a turn. Shard thread.
#pragma once

#include <memory>

#include "dataplane/transport/kernel/socket_transport.h"

namespace mx::dataplane {

// `pool` is the shard's. Zero-copy sends keep `max_zero_copy_bytes` of its blocks at most. Throws std::system_error
// where io_uring is forbidden or too old.
std::unique_ptr<SocketTransport> make_uring_transport(BlockPool& pool, std::size_t max_zero_copy_bytes);

}  // namespace mx::dataplane
