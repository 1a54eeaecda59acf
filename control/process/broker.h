// The running broker: starts the shards' threads, and makes the calling thread the control thread.
#pragma once

#include "control/core/context.h"
#include "control/process/options.h"

namespace mx::control {

// Returns the exit status when it has stopped. Throws std::runtime_error when it cannot be set up.
int run_broker(const Options& options, const std::shared_ptr<const LoadedRules>& rules);

}  // namespace mx::control
