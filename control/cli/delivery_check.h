// Finds out whether what a command sent reached anyone. Main thread.
#pragma once

#include <atomic>
#include <deque>
#include <map>

#include "control/cli/names.h"
#include "control/cli/session.h"

namespace mx::cli {

class DeliveryCheck {
 public:
  DeliveryCheck(Session& session, const Names& names) : session_(session), names_(names) {}

  // Sends a copy through each broker, of which a receiver keeps the first. Only losing every copy counts as a loss.
  void send_through_all(const multiplexer::MultiplexerMessage& message, double timeout);

  // Takes the reports that have arrived, and complains of each cause once.
  void poll();

  // Waits until the brokers have routed all that was sent. Complains and returns kFailed if any of it went astray.
  int finish(std::uint64_t sent);

 private:
  // False at a signal, and when --timeout has passed with no sign of life.
  bool await_routing();
  void handle(const Event& event);
  std::uint64_t unsent() const;
  void complain_once(const std::string& cause);

  Session& session_;
  const Names& names_;
  std::set<std::string> causes_;
  std::uint64_t reported_ = 0;

  // Of send_through_all().
  std::map<std::uint64_t, std::size_t> unreported_copies_;  // by id, for the latest messages
  std::deque<std::uint64_t> latest_ids_;
  std::shared_ptr<std::atomic<std::uint64_t>> unwritten_ = std::make_shared<std::atomic<std::uint64_t>>(0);
};

}  // namespace mx::cli
