// Picks the driver, and spells the keys and the feed that all drivers share. Generator thread only.
#include "bench/drivers/driver.h"

#include <fmt/compile.h>

#include <stdexcept>

#include "bench/payload.h"

namespace mxbench {

std::string key_family(std::uint32_t pattern) { return fmt::format("k{:06}", pattern); }

std::string make_key(std::uint32_t pattern, std::uint64_t number) {
  return fmt::format(FMT_COMPILE("k{:06}.{:010x}"), pattern, number);
}

std::vector<std::string> build_feed_bursts(Driver& driver) {
  Payloads payloads(Feed::kMostBytes);
  std::vector<std::string> bursts;
  std::string frames;
  for (std::uint32_t number = 0; number < Feed::kEvents; ++number) {
    const FeedEvent& event = Feed::get().event(number);
    driver.append_feed_event(frames, event, payloads.make({Mark::kEvent, number}).substr(0, event.payload_bytes));
    if ((number + 1) % Feed::kBurstEvents == 0) {
      bursts.push_back(frames);
      frames.clear();
    }
  }
  return bursts;
}

std::unique_ptr<Driver> make_driver(const Workload& workload) {
  if (workload.whom == Whom::kOwner && workload.system != System::kMxd) {
    throw std::runtime_error("only mxd has --whom owner");
  }
  switch (workload.system) {
    case System::kMxd:
      return make_mxd_driver(workload);
    case System::kNats:
      return make_nats_driver(workload);
    case System::kRedis:
      return make_redis_driver(workload);
    case System::kZenoh:
      return make_zenoh_driver(workload);
    case System::kZeromq:
      return make_zeromq_driver(workload);
    case System::kRelay:
      return make_relay_driver(workload);
  }
  throw std::logic_error("unknown system");
}

}  // namespace mxbench
