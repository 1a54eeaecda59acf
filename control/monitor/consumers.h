// Which peers are consumers: those that miss messages when they are missing from one broker of several. Any thread.
#pragma once

#include <vector>

#include "dataplane/routing/rules_table.h"
#include "proto/reserved.h"

namespace mx::control {

// By PeerTypeIndex: whether any rule routes to it.
inline std::vector<bool> types_routed_to(const dataplane::RulesTable& rules) {
  std::vector<bool> routed_to(rules.peer_types().size());
  for (const dataplane::MessageType& type : rules.types()) {
    for (const dataplane::Rule& rule : type.rules) routed_to[rule.peer_type_index] = true;
  }
  const bool to_all = routed_to[dataplane::kAllPeerTypes];
  for (std::size_t index = 0; index < routed_to.size(); ++index) {
    routed_to[index] =
        rules.peer_types()[index].number > proto::peer_type::kLastReserved && (to_all || routed_to[index]);
  }
  return routed_to;
}

}  // namespace mx::control
