// Finds out whether what a command sent reached anyone. Main thread.
#pragma once

#include "control/cli/names.h"
#include "control/cli/session.h"

namespace mx::cli {

class DeliveryCheck {
 public:
  DeliveryCheck(Session& session, const Names& names) : session_(session), names_(names) {}

  // Takes the reports that have arrived, and complains of each cause once.
  void poll();

  // Waits until the brokers have routed all that was sent. Complains and returns kFailed if any of it went astray.
  int finish(std::uint64_t sent);

 private:
  void handle(const Event& event);
  void complain_once(const std::string& cause);

  Session& session_;
  const Names& names_;
  std::set<std::string> causes_;
  std::uint64_t reported_ = 0;
};

}  // namespace mx::cli
