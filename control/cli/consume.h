// The loop of the commands that receive: `listen`, `reply` and `receivelogs`. Main thread.
#pragma once

#include "control/cli/session.h"

namespace mx::cli {

struct ConsumeFlags {
  std::uint64_t count = 0;
  double seconds = 0;
  bool waits_for_brokers = false;  // rather than fail when none is reached at the start

  void declare(Command& command);
};

// Returns false for a message that it passes over, which does not count.
using Consumer = std::function<bool(const Event& event)>;

// Connects, and hands over each message until a signal or a limit; then leaves the routing and hands over what was
// routed before. Fails when messages for it were or may have been lost, or when the time ran out before the count.
int consume(Session& session, const ConsumeFlags& flags, const Consumer& consumer);

}  // namespace mx::cli
