// The peer and message types that mxbench uses with mxd, and the rules that define them. Any thread.
#include "bench/rules.h"

#include <fmt/core.h>

#include "bench/feed.h"

namespace mxbench {

std::string make_rules(std::uint32_t extra_types) {
  std::string rules = "# What mxbench needs: a whole rules file, or an addition to yours.\n";
  const auto add_peer = [&](std::uint32_t number, std::string_view name, std::string_view when_full) {
    rules +=
        fmt::format("peer {{ type: {} name: \"BENCH_{}\" is_passive: true when_full: {} }}\n", number, name, when_full);
  };
  const auto add_type = [&](std::uint32_t number, std::string_view name, std::string_view peer, std::string_view whom) {
    rules += fmt::format("type {{ type: {} name: \"BENCH_{}\" to {{ peer: \"BENCH_{}\" whom: {} }} }}\n", number, name,
                         peer, whom);
  };
  add_peer(peer_type::kProducer, "PRODUCER", "WAIT");
  add_peer(peer_type::kConsumer, "CONSUMER", "WAIT");
  add_peer(peer_type::kLossyConsumer, "LOSSY_CONSUMER", "DROP");
  add_peer(peer_type::kAsker, "ASKER", "WAIT");
  add_peer(peer_type::kAnswerer, "ANSWERER", "WAIT");
  add_peer(peer_type::kIdle, "IDLE", "DROP");
  add_peer(peer_type::kFreshConsumer, "FRESH_CONSUMER", "WAIT");
  add_type(message_type::kLatest, "LATEST", "FRESH_CONSUMER", "ALL latest: true");
  rules += fmt::format(
      "type {{ type: {} name: \"BENCH_RETAINED\" retain: true retain_bytes: 1073741824 "
      "to {{ peer: \"BENCH_FRESH_CONSUMER\" whom: ALL }} }}\n",
      message_type::kRetained);
  add_type(message_type::kToAll, "TO_ALL", "CONSUMER", "ALL");
  add_type(message_type::kToAny, "TO_ANY", "CONSUMER", "ANY");
  add_type(message_type::kToOwner, "TO_OWNER", "CONSUMER", "OWNER");
  add_type(message_type::kLossy, "LOSSY", "LOSSY_CONSUMER", "ALL");
  add_type(message_type::kRequest, "REQUEST", "ANSWERER", "ANY");
  rules += fmt::format("type {{ type: {} name: \"BENCH_REPLY\" }}\n", message_type::kReply);
  for (std::uint32_t index = 0; index < Feed::kTypes; ++index) {
    add_type(message_type::kFirstOfFeed + index, fmt::format("FEED_{}", index), "CONSUMER", "ALL");
  }
  for (std::uint32_t index = 0; index < extra_types; ++index) {
    add_type(message_type::kFirstExtra + index, fmt::format("EXTRA_{}", index), "CONSUMER", "ANY");
  }
  return rules;
}

std::uint32_t event_type_of(const Workload& workload) {
  if (workload.fresh != Fresh::kNo) {
    return workload.fresh == Fresh::kLatest ? message_type::kLatest : message_type::kRetained;
  }
  if (workload.stalled) {
    return message_type::kLossy;
  }
  if (workload.whom == Whom::kAll) {
    return message_type::kToAll;
  }
  return workload.whom == Whom::kAny ? message_type::kToAny : message_type::kToOwner;
}

}  // namespace mxbench
