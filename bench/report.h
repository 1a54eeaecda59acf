// A run's result, for people and for scripts. Main thread.
#pragma once

#include <string>

#include "bench/workload.h"

namespace mxbench {

std::string to_text(const Workload& workload, const Result& result);
// One flat object on one line. A figure that the run could not know is left out.
std::string to_json(const Result& result);

}  // namespace mxbench
