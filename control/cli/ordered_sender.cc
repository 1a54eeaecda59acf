#include "control/cli/ordered_sender.h"

#include <fmt/core.h>

#include "client/api/driver.h"

namespace mx::cli {

OrderedSender::OrderedSender(Session& session) : client_(session.client()) {
  multiplexer::detail::Access::driver(client_)->look()->keep_one_order();
}

void OrderedSender::send(const multiplexer::MultiplexerMessage& message) {
  require_no_gap();
  client_.send(message);
  ++sent_;
}

void OrderedSender::require_no_gap() const {
  const auto core = multiplexer::detail::Access::driver(client_)->look();
  std::string_view cause = core->mover().doubt();
  if (cause.empty() && core->ledger().dropped() != 0 && core->brokers().live_count() == 0) cause = "no broker is left";
  if (cause.empty()) return;
  throw std::runtime_error(fmt::format("{}; not all of the {} messages sent may have arrived", cause, sent_));
}

}  // namespace mx::cli
