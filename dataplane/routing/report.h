// Builds the DELIVERY_ERROR for a message that could not be delivered. Shard thread.
#pragma once

#include "dataplane/memory/block_pool.h"
#include "dataplane/routing/decision.h"
#include "proto/envelope.h"

namespace mx::dataplane {

// Returns a block that holds the one frame, its header still unwritten. `envelope` is the report's own, and `message`
// was read from `body`. Written by hand, since a flood of failures must not allocate either.
Block* write_report(BlockPool& pool, proto::Envelope envelope, const Report& report, const proto::Envelope& message,
                    std::string_view body);

}  // namespace mx::dataplane
