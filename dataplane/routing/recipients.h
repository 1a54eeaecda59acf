// Tells the producer of a confirmed batch whom the rules chose, so that it can wait for each. Shard thread.
#pragma once

#include <span>

#include "dataplane/routing/decision.h"
#include "multiplexer/Multiplexer.pb.h"

namespace mx::dataplane {

// Whether a message of the type goes to one peer at most, and any would do.
inline bool goes_to_one(const MessageType& type) {
  return type.rules.size() == 1 && type.rules[0].whom != Whom::kAll && type.rules[0].peer_type_index != kAllPeerTypes;
}

// Those that were full are among them, and so, with no id, is a rule that reports and found no peer to pick. `rules` is
// empty for override rules, which their sender knows.
multiplexer::Recipients recipients_of(const Decision& decision, std::span<const Rule> rules, const RulesTable& table);

}  // namespace mx::dataplane
