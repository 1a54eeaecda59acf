// --memory-log-every: the samples that the Multiplexer's soak tests read from the log. Control thread.
#pragma once

#include "control/core/context.h"

namespace mx::control {

void start_memory_log(Context& context, std::uint64_t every_messages);

}  // namespace mx::control
