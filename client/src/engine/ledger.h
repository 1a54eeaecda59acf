// Accounts for each message from its send to its end: tickets, flushes and drops. Under the engine's lock.
#pragma once

#include <cstdint>
#include <vector>

#include "client/src/engine/outgoing.h"

namespace multiplexer::detail {

class Engine;

class Ledger {
 public:
  explicit Ledger(Engine& engine) : engine_(engine) {}

  std::uint64_t next_sequence() { return ++last_sequence_; }

  void enter(std::size_t bytes) {
    ++outstanding_;
    outstanding_bytes_ += bytes;
  }

  void leave(std::uint64_t sequence, std::size_t bytes, bool succeeded) {
    --outstanding_;
    outstanding_bytes_ -= bytes;
    if (!flushes_.empty()) advance_flushes(sequence, succeeded);
  }

  // Does nothing to a ticket that has ended.
  void resolve(Ticket& ticket, bool written);
  // Sets the ticket's on_end, or calls it now if the ticket has ended.
  void notify(Ticket& ticket, Time deadline, std::function<void(const Ticket&)> on_end);
  void report_drop(std::uint64_t id, std::uint32_t type, DropReason reason);

  // Ends once all that is outstanding now has: kWritten if none of it was dropped.
  TicketPtr flush();

  std::size_t outstanding() const { return outstanding_; }
  std::size_t outstanding_bytes() const { return outstanding_bytes_; }
  std::uint64_t dropped() const { return dropped_; }

 private:
  struct Flush {
    std::uint64_t last_sequence;
    std::size_t remaining;
    bool succeeded;
    TicketPtr ticket;
  };

  void advance_flushes(std::uint64_t sequence, bool succeeded);

  Engine& engine_;
  std::uint64_t last_sequence_ = 0;
  std::size_t outstanding_ = 0;
  std::size_t outstanding_bytes_ = 0;
  std::uint64_t dropped_ = 0;
  std::vector<Flush> flushes_;
};

}  // namespace multiplexer::detail
