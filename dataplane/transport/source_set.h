// Several sources as one transport, which polls them all and sleeps on all at once. Shard thread.
#pragma once

#include <memory>
#include <vector>

#include "dataplane/transport/source.h"

namespace mx::dataplane {

// A single source is returned as it is.
std::unique_ptr<Transport> combine(std::vector<std::unique_ptr<Source>> sources);

}  // namespace mx::dataplane
