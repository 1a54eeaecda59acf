// The model of routing: who may and who must get each message, and what excuses a loss.
#pragma once

#include "test/sim/history.h"

namespace mx::sim {

// Throws std::logic_error with what the broker did wrong. Call it once the broker has quit.
void check_against_model(const History& history, const rig::Rig& broker);

}  // namespace mx::sim
