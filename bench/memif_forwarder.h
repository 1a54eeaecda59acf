// The bare forwarder: what any program pays to take packets from a memif and send them on. Main thread.
#pragma once

#include "bench/workload.h"

namespace mxbench {

struct ForwarderPlan {
  unsigned forwarder_cpu = 0;
  // One message at a time, which passes twice as a query and its reply do. Otherwise full packets, flat out.
  bool round_trips = false;
};

// Runs both ends in this process, with the workload's size and times, and reports the forwarder as a broker. Defined
// only in builds with DPDK.
Result run_memif_forwarder(const ForwarderPlan& plan, const Workload& workload);

}  // namespace mxbench
