// Finds out whether the brokers deal a topic's keys out as its lease group does. Any thread but the client's own.
#pragma once

#include <optional>
#include <string>

#include "multiplexer/cluster/options.h"
#include "multiplexer/threaded_client.h"

namespace multiplexer::cluster {

// Says how the two differ, if they do. `client` must answer searches. While it is the topic's only peer no difference
// shows, and none matters. Takes a few round trips, or some seconds when a peer does not answer.
std::optional<std::string> topic_mismatch(ThreadedClient& client, std::uint32_t topic_type, const LeaseGroup& group);

}  // namespace multiplexer::cluster
