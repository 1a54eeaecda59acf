// Sends a command's messages in one order, through one broker at a time. Main thread.
#pragma once

#include "control/cli/session.h"

namespace mx::cli {

// When that broker stops politely, it goes on through another once the consumers have read all that went before.
class OrderedSender {
 public:
  // Before the session sends anything.
  explicit OrderedSender(Session& session);

  // Begins with require_no_gap().
  void send(const multiplexer::MultiplexerMessage& message);
  std::uint64_t sent() const { return sent_; }
  // Throws once a broker has gone with messages that may not have arrived, or none is left.
  void require_no_gap() const;

 private:
  multiplexer::ThreadedClient& client_;
  std::uint64_t sent_ = 0;
};

}  // namespace mx::cli
