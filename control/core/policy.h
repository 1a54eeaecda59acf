// The flags that the control logic goes by.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "dataplane/clock.h"

namespace mx::control {

struct Policy {
  std::string rules_path = "multiplexer.rules";
  dataplane::Duration rules_check_interval = std::chrono::seconds(2);  // 0 for never
  dataplane::Duration drain_time = std::chrono::seconds(5);
  // Past `drain_time`, a stop goes on until this time while a queue makes progress.
  dataplane::Duration extended_drain_time = std::chrono::seconds(25);
  std::size_t max_connections = 1'000'000;
  std::size_t crowded_from_connections = SIZE_MAX;  // where the descriptors are about to run out
  std::string peers_file;

  std::string record_path;
  std::uint32_t record_payload_bytes = 0;
  std::string recording_folder;
  bool allows_taps = false;

  dataplane::Duration longest_stop() const { return std::max(drain_time, extended_drain_time); }
  bool admits_recording_controllers() const { return allows_taps || !recording_folder.empty(); }
};

}  // namespace mx::control
