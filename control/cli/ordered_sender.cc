#include "control/cli/ordered_sender.h"

#include <fmt/core.h>

#include "multiplexer/one_order.h"

namespace mx::cli {

OrderedSender::OrderedSender(Session& session) : client_(session.client()) { multiplexer::keep_one_order(client_); }

void OrderedSender::send(const multiplexer::MultiplexerMessage& message) {
  require_no_gap();
  client_.send(message);
  ++sent_;
}

void OrderedSender::require_no_gap() const {
  std::string cause = multiplexer::possible_gap(client_);
  if (cause.empty() && client_.dropped() != 0 && client_.connections_count() == 0) cause = "no broker is left";
  if (cause.empty()) return;
  throw std::runtime_error(fmt::format("{}; not all of the {} messages sent may have arrived", cause, sent_));
}

}  // namespace mx::cli
