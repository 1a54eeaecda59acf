// TLS above any transport.
#pragma once

#include "dataplane/memory/block_pool.h"
#include "dataplane/transport/tls/service.h"
#include "dataplane/transport/transport.h"

namespace mx::dataplane::tls {

// Streams from Listener::kTls are decrypted and encrypted, and the others pass through. A TLS stream opens when its
// connection does, so that it counts like any other that has sent no welcome. `pool` is the shard's.
std::unique_ptr<Transport> wrap(std::unique_ptr<Transport> inner, Service& service, BlockPool& pool);

}  // namespace mx::dataplane::tls
