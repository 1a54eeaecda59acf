// What `latest`, `retain` and the rates promise over a whole run. Each check throws when the history breaks it.
#pragma once

#include "test/sim/history.h"

namespace mx::sim {

// Whether another message of its type and key may have been routed after it.
bool may_have_a_successor(const History& history, const Sent& sent);

// A peer that is there in the end has each key's last message, unless that cleared it. Returns how many of those only a
// snapshot can have brought.
std::uint64_t check_retained_values(const History& history);

void check_rates(const History& history);

}  // namespace mx::sim
