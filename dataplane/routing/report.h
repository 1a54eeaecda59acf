// Builds the DELIVERY_ERROR for a message that could not be delivered. Shard thread.
#pragma once

#include <optional>
#include <vector>

#include "dataplane/shard/context.h"

namespace mx::dataplane {

struct Report {
  bool wanted = false;
  bool includes_original = false;
  std::optional<bool> is_known_type;
  std::uint64_t failed_to = 0;
  std::vector<std::uint32_t> failed_types;

  void clear() {
    wanted = includes_original = false;
    is_known_type.reset();
    failed_to = 0;
    failed_types.clear();
  }
};

// Returns a block that holds the one frame. Written by hand, since a flood of failures must not allocate either.
Block* write_report(ShardContext& context, const Report& report, const proto::Envelope& message, std::string_view body);

}  // namespace mx::dataplane
