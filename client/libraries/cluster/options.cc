// Validates the settings; the default clock and error output. Any thread.
#include "multiplexer/cluster/options.h"

#include <ctime>
#include <stdexcept>
#include <utility>

#include "client/libraries/cluster/checks.h"
#include "multiplexer/log_summary.h"

namespace multiplexer::cluster {

Duration monotonic_now() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec);
}

void ClusterOptions::validate() const {
  const auto require = [](bool holds, const std::string& rule) {
    if (!holds) throw std::invalid_argument("ClusterOptions: " + rule);
  };
  const std::pair<const char*, Duration> durations[] = {
      {"lease_ttl", lease_ttl},
      {"renew_interval", renew_interval},
      {"member_ttl", member_ttl},
      {"heartbeat_interval", heartbeat_interval},
      {"reconcile_interval", reconcile_interval},
      {"route_refresh_interval", route_refresh_interval},
      {"forward_timeout", forward_timeout},
      {"drain_timeout", drain_timeout},
      {"reconcile_timeout", reconcile_timeout},
  };
  for (const auto& [name, value] : durations) {
    require(value >= std::chrono::milliseconds(1) && value <= std::chrono::hours(24),
            std::string(name) + " must be from 1 ms to 24 h");
  }
  require(renew_interval * 2 < lease_ttl,
          "renew_interval must be under half of lease_ttl, or serving stops between two renewals");
  require(heartbeat_interval < member_ttl, "heartbeat_interval must be under member_ttl");
  require(read_interval() < member_ttl, "reconcile_interval or route_refresh_interval must be under member_ttl");
  require(lease_parallelism >= 1 && lease_parallelism <= kMaxLeaseParallelism,
          "lease_parallelism must be from 1 to " + std::to_string(kMaxLeaseParallelism));
  require(max_in_flight_per_peer >= 1, "max_in_flight_per_peer must be at least 1");
  require(workers >= 1 && workers <= 1024, "workers must be from 1 to 1024");
  require(max_queued_commands >= 1, "max_queued_commands must be at least 1");
}

void LeaseGroup::validate() const {
  check_name("service", service);
  check_name("context", context);
  if (partitions < 1 || partitions > kMaxPartitions) {
    throw std::invalid_argument("a lease group has 1 to " + std::to_string(kMaxPartitions) + " partitions, not " +
                                std::to_string(partitions));
  }
}

void Observer::error(const std::string& text) const noexcept {
  try {
    if (on_error) {
      on_error(text);
    } else {
      log_line(LogLevel::kError, "cluster: " + text);
    }
  } catch (...) {
    // There is nobody left to tell.
  }
}

}  // namespace multiplexer::cluster
