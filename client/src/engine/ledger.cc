// Ends tickets and flushes, and reports drops. Under the engine's lock.
#include "client/src/engine/ledger.h"

#include "client/src/engine/engine.h"

namespace multiplexer::detail {
namespace {

void run_on_end(Ticket& ticket) {
  ticket.timer.reset();
  if (ticket.on_end) std::exchange(ticket.on_end, nullptr)(ticket);
}

}  // namespace

void Ledger::resolve(Ticket& ticket, bool written) {
  if (ticket.state != Ticket::kPending) return;
  ticket.state = written ? Ticket::kWritten : Ticket::kLost;
  engine_.note_progress();
  if (ticket.done) {
    engine_.defer("a send's callback",
                  [done = std::exchange(ticket.done, nullptr), written] { done(written ? 1 : 0); });
  }
  run_on_end(ticket);
}

void Ledger::notify(Ticket& ticket, Time deadline, std::function<void(const Ticket&)> on_end) {
  ticket.on_end = std::move(on_end);
  if (ticket.state != Ticket::kPending) return run_on_end(ticket);
  ticket.timer = std::make_unique<Timer>(engine_.timers, [&ticket] { run_on_end(ticket); });
  ticket.timer->set(deadline);
}

void Ledger::report_drop(std::uint64_t id, std::uint32_t type, DropReason reason) {
  ++dropped_;
  if (engine_.observers.drop != nullptr) engine_.callbacks.drops.push(Callbacks::Drop{id, reason});
  engine_.lines.note(static_cast<unsigned>(reason), LogLevel::kWarning, [&] {
    return "gave up on message " + std::to_string(id) + " of type " + std::to_string(type) + ": " + to_string(reason);
  });
}

TicketPtr Ledger::flush() {
  std::erase_if(flushes_, [](const Flush& flush) { return flush.ticket.use_count() == 1 && !flush.ticket->on_end; });
  auto ticket = std::make_shared<Ticket>();
  if (outstanding_ == 0) {
    ticket->state = Ticket::kWritten;
  } else {
    flushes_.push_back({last_sequence_, outstanding_, true, ticket});
  }
  return ticket;
}

void Ledger::advance_flushes(std::uint64_t sequence, bool succeeded) {
  for (Flush& flush : flushes_) {
    if (sequence > flush.last_sequence) continue;
    flush.succeeded = flush.succeeded && succeeded;
    if (--flush.remaining == 0) resolve(*flush.ticket, flush.succeeded);
  }
  std::erase_if(flushes_, [](const Flush& flush) { return flush.remaining == 0; });
}

}  // namespace multiplexer::detail
