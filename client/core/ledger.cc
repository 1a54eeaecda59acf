// Ends tickets and flushes, and reports drops.
#include "client/core/ledger.h"

namespace multiplexer::core {

TicketPtr Ledger::open_ticket(Token token, Time report_by, bool patient) {
  auto ticket = std::allocate_shared<Ticket>(std::pmr::polymorphic_allocator<Ticket>(&context_.memory));
  ticket->token = token;
  ticket->patient = patient;
  reports_.set(*ticket, report_by);
  context_.due_by(report_by);
  return ticket;
}

void Ledger::tell_end(Token token, bool written, const ConnectionWrapper& connection) {
  if (token != 0) context_.tell(written ? Event::WRITTEN : Event::GIVEN_UP, token).connection = connection;
}

void Ledger::resolve(Ticket& ticket, bool written, const ConnectionWrapper& connection) {
  if (ticket.state != Ticket::kPending) return;
  ticket.state = written ? Ticket::kWritten : Ticket::kLost;
  if (written) ticket.connection = connection;
  reports_.set(ticket, kNever);
  for (const Token token : ticket.record_tokens) tell_end(token, written, ticket.connection);
  tell_end(ticket.token, written, ticket.connection);
}

void Ledger::report_drop(std::uint64_t id, std::uint32_t type, DropReason reason) {
  ++dropped_;
  context_.changed = true;
  context_.drops.push(Drop{id, type, reason});
}

void Ledger::flush(Token token, Duration timeout, bool failed) {
  if (token == 0) return;
  if (entries_ == 0) return tell_end(token, !failed);
  close_runs_before(last_sequence_ + 1);
  flushes_.push_back({last_sequence_, entries_, !failed,
                      open_ticket(token, after(context_.now, timeout), timeout == kDefaultTimeout)});
}

void Ledger::advance_flushes(std::uint64_t sequence, bool succeeded) {
  for (Flush& flush : flushes_) {
    if (sequence > flush.last_sequence) continue;
    flush.succeeded = flush.succeeded && succeeded;
    flush.ticket->advanced_at = context_.now;
    if (--flush.remaining == 0) resolve(*flush.ticket, flush.succeeded);
  }
  std::erase_if(flushes_, [](const Flush& flush) { return flush.remaining == 0; });
}

void Ledger::check_time() {
  while (Ticket* ticket = reports_.take_due(context_.now)) {
    const Time later = std::max(ticket->advanced_at, context_.held_back_at) + kDefaultTimeout;
    if (ticket->patient && later > context_.now) {
      reports_.set(*ticket, later);
    } else {
      context_.tell(Event::TIMED_OUT, std::exchange(ticket->token, 0));
    }
  }
  std::erase_if(flushes_, [](const Flush& flush) { return flush.ticket->token == 0; });
  context_.due_by(reports_.earliest());
}

}  // namespace multiplexer::core
