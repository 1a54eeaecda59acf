// Says what differs between two rules files, for the log. Any thread.
#pragma once

#include <string>
#include <vector>

#include "multiplexer/Multiplexer.pb.h"

namespace mx::control {

// A line for each entry that was added, removed or changed, up to 100 and a count of the rest. No line holds a digest.
std::vector<std::string> describe_changes(const multiplexer::MultiplexerRules& before,
                                          const multiplexer::MultiplexerRules& after);

}  // namespace mx::control
