// Renders /metrics from counters that it only reads, so that no shard notices a scrape. The monitor's thread.
#pragma once

#include "control/backend.h"
#include "control/core/status.h"
#include "dataplane/shard/shared_state.h"

namespace mx::control {

struct NetworkFigures {
  std::uint64_t accept_failures = 0;
  std::vector<BackendMetric> more;
};

std::string render_metrics(const dataplane::SharedState& shared, const Status& status, const NetworkFigures& network);

}  // namespace mx::control
