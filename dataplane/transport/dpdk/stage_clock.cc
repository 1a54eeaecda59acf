#include "dataplane/transport/dpdk/stage_clock.h"

#include <rte_cycles.h>

#include <utility>

namespace mx::dataplane::dpdk {

Stage StageClock::enter(Stage stage) {
  const std::uint64_t now = rte_rdtsc();
  cycles_[static_cast<std::size_t>(stage_)] += now - std::exchange(since_cycles_, now);
  return std::exchange(stage_, stage);
}

// A turn that found no packet is not counted, and the next is sampled in its place.
void StageClock::end_sample() {
  constexpr unsigned kMeanInterval = 64;
  if (packets_ > 0) {
    counters_.received_packets.add(packets_);
    for (std::size_t stage = 0; stage < kStageNames.size(); ++stage) counters_.cycles[stage].add(cycles_[stage]);
    turns_to_skip_ = random_() % (2 * kMeanInterval - 1);  // a fixed interval could keep step with the traffic
  }
  packets_ = 0;
  cycles_ = {};
}

}  // namespace mx::dataplane::dpdk
