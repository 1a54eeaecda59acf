// The ways to run a workload. Each warms up, measures, and throws unless every message arrived. Generator thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>

#include "bench/libraries/library.h"
#include "bench/link.h"
#include "bench/meter.h"
#include "bench/workload.h"

namespace mxbench {

Result run_stream(const Workload& workload, Link& link, Meter& meter);
Result run_round_trips(const Workload& workload, Link& link, Meter& meter);
Result run_mixed(const Workload& workload, Link& link, Meter& meter);
// A stream or round trips, through the system's client library.
Result run_through_library(const Workload& workload, Meter& meter, const PolledClientMaker& make_polled = {});

// A feed under `latest` through the SDK, to a fast and a slow consumer. Throws unless both end on each key's last.
Result run_quotes(const Workload& workload, Meter& meter);

// The most messages that a stream keeps in flight. It depends on the payload alone, so it is equal for all systems.
inline std::uint32_t window_of(const Workload& workload) {
  // NATS, Redis and ZeroMQ all slow down with more in flight, as their queues outgrow the cache.
  constexpr std::size_t kWindowBytes = std::size_t{512} * 1024;
  // Beside a stalled consumer the broker may drop, and must never have cause to do so for the others.
  const std::size_t most = workload.stalled ? 256 : kWindowBytes;
  return workload.window > 0
             ? workload.window
             : static_cast<std::uint32_t>(std::clamp<std::size_t>(kWindowBytes / workload.payload_bytes, 2, most));
}

// Calls `phase(duration, result)` to warm up and again to measure. A phase ends with nothing in flight, so the
// broker's CPU time is for exactly the messages that are counted.
template <typename Phase>
void warm_up_and_measure(const Workload& workload, Meter& meter, Result& result, Phase phase) {
  Result discarded;
  phase(workload.warmup, discarded);
  meter.start();
  const std::clock_t cpu_at_start = std::clock();
  const auto start = Clock::now();
  phase(workload.duration, result);
  result.elapsed = Clock::now() - start;
  // A library sleeps when it has no work. The raw generator spins, so its phases time their own work, by a clock that
  // also runs while another program has the core.
  const Seconds cpu(static_cast<double>(std::clock() - cpu_at_start) / CLOCKS_PER_SEC);
  result.generator_busy = workload.library ? cpu : result.generator_busy * (cpu / result.elapsed);
  meter.stop(result);
}

inline std::uint64_t to_nanoseconds(Seconds duration) {
  return static_cast<std::uint64_t>(std::max(duration.count(), 0.0) * 1e9);
}

}  // namespace mxbench
