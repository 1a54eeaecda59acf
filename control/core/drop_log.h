// Logs what the shards dropped: each kind at once the first time, then as one count a second. Control thread.
#pragma once

#include "control/core/context.h"

namespace mx::control {

class DropLog {
 public:
  explicit DropLog(Context& context);

  void log_new_kinds() { log_drops(false); }
  void log_all() { log_drops(true); }

 private:
  void log_drops(bool known_kinds_too);

  Context& context_;
  absl::flat_hash_map<std::uint64_t, std::uint64_t> logged_;  // counts, by kind
};

}  // namespace mx::control
