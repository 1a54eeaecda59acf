// One order for all of a client's events, whatever their keys and types. Unlike a lane's, it lasts through a broker's
// planned stop.
#pragma once

#include <string>

#include "multiplexer/basic_client.h"

namespace multiplexer {

// Before the client sends anything. Its events then go through one broker at a time, as those of one key do.
void keep_one_order(BasicClient& client);

// After that: why they once left a broker with no proof that the earlier ones had passed it; else empty.
std::string possible_gap(const BasicClient& client);

}  // namespace multiplexer
