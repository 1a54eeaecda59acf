// Picks the driver, and spells the keys that all drivers share. Generator thread only.
#include "bench/drivers/driver.h"

#include <fmt/compile.h>

#include <stdexcept>

namespace mxbench {

std::string key_family(std::uint32_t pattern) { return fmt::format("k{:06}", pattern); }

std::string make_key(std::uint32_t pattern, std::uint64_t number) {
  return fmt::format(FMT_COMPILE("k{:06}.{:010x}"), pattern, number);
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
    case System::kZeromq:
      return make_zeromq_driver(workload);
    case System::kRelay:
      return make_relay_driver(workload);
  }
  throw std::logic_error("unknown system");
}

}  // namespace mxbench
