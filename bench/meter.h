// Reads the broker's CPU time, busy time and memory, between phases of a run. Generator thread only.
#pragma once

#include <sys/types.h>

#include <optional>

#include "bench/workload.h"

namespace mxbench {

class Meter {
 public:
  // `pid` is a broker on this host, `monitor` an mxd's --monitor-address. What neither gives stays unknown.
  Meter(std::optional<pid_t> pid, std::optional<Address> monitor) : pid_(pid), monitor_(std::move(monitor)) {}

  void start();
  // Notes in `result` what the broker used since start().
  void stop(Result& result) const;

  [[nodiscard]] std::optional<double> rss_bytes() const;

 private:
  [[nodiscard]] std::optional<Seconds> cpu_time() const;
  [[nodiscard]] std::optional<Seconds> busy_time() const;

  std::optional<pid_t> pid_;
  std::optional<Address> monitor_;
  std::optional<Seconds> cpu_at_start_;
  std::optional<Seconds> busy_at_start_;
};

}  // namespace mxbench
