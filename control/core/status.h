// What the control thread shows to the monitor's thread, which must get an answer even when it has stalled.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "dataplane/routing/rules_table.h"

namespace mx::control {

struct Status {
  std::shared_ptr<const dataplane::RulesTable> rules;
  std::string fingerprint;
  bool rules_file_failing = false;
  bool stopping = false;
  bool recording = false;
  std::uint64_t dropped_records = 0;  // beyond those that the shards count
  std::size_t connections = 0;
  std::map<dataplane::PeerTypeIndex, std::size_t> peers;
  std::map<dataplane::PeerTypeIndex, std::uint32_t> peer_ids_sum;  // of their low halves; it wraps
  dataplane::Instant next_turn_due;
};

class SharedStatus {
 public:
  template <typename Change>
  void change(Change change) {
    const std::lock_guard lock(mutex_);
    change(status_);
  }

  Status read() const {
    const std::lock_guard lock(mutex_);
    return status_;
  }

 private:
  mutable std::mutex mutex_;
  Status status_;
};

}  // namespace mx::control
