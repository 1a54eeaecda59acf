// A link that begins on a socket, and moves to rings in shared memory if its broker offers them and is on this host.
// For the thread that is in the core.
#pragma once

#include "client/links/poller.h"

namespace multiplexer::links {

std::unique_ptr<core::Link> with_rings(Poller& poller, std::unique_ptr<core::Link> socket, core::LinkId id);

}  // namespace multiplexer::links
