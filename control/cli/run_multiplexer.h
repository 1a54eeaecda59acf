// `run_multiplexer`: replaces this process with the broker. Main thread.
#pragma once

#include "control/cli/log_flags.h"

namespace mx::cli {

void add_run_multiplexer_command(Command& program, const LogFlags& log);

}  // namespace mx::cli
