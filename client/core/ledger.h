// Accounts for what was sent until it ends: how much is outstanding, the tickets and flushes that wait, and the drops.
#pragma once

#include <cstdint>
#include <vector>

#include "client/core/deadlines.h"
#include "client/core/output.h"

namespace multiplexer::core {

class Ledger {
 public:
  explicit Ledger(Context& context) : context_(context) {}

  std::uint64_t next_sequence() { return ++last_sequence_; }
  // A frame may join a run only if that moves it ahead of no flush, and of nothing that waits.
  bool may_grow(const Run& run) const { return run.sequence >= first_growing_; }
  void close_runs_before(std::uint64_t sequence) { first_growing_ = std::max(first_growing_, sequence); }

  // An entry is a run, or a confirmed batch.
  void enter(std::size_t bytes) {
    ++entries_;
    bytes_ += bytes;
  }
  void grow(std::size_t bytes) { bytes_ += bytes; }
  void shrink(std::size_t bytes) { bytes_ -= bytes; }
  void leave(std::uint64_t sequence, std::size_t bytes, bool succeeded) {
    --entries_;
    bytes_ -= bytes;
    context_.changed = true;
    if (!flushes_.empty()) advance_flushes(sequence, succeeded);
  }

  // If it has not ended by `report_by`, its token comes back as TIMED_OUT.
  TicketPtr open_ticket(Token token = 0, Time report_by = kNever, bool patient = false);
  // Does nothing to a ticket that has ended.
  void resolve(Ticket& ticket, bool written, const ConnectionWrapper& connection = {});
  void tell_end(Token token, bool written, const ConnectionWrapper& connection = {});
  void report_drop(std::uint64_t id, std::uint32_t type, DropReason reason);

  // Ends once all that is outstanding now has: as WRITTEN if none of it was dropped, and it has not `failed` already.
  void flush(Token token, Duration timeout, bool failed);
  void check_time();

  std::size_t entries() const { return entries_; }
  std::size_t bytes() const { return bytes_; }
  std::uint64_t dropped() const { return dropped_; }

 private:
  struct Flush {
    std::uint64_t last_sequence;
    std::size_t remaining;
    bool succeeded;
    TicketPtr ticket;
  };

  void advance_flushes(std::uint64_t sequence, bool succeeded);

  Context& context_;
  std::uint64_t last_sequence_ = 0;
  std::uint64_t first_growing_ = 0;
  std::size_t entries_ = 0;
  std::size_t bytes_ = 0;
  std::uint64_t dropped_ = 0;
  std::vector<Flush> flushes_;
  Deadlines<Ticket> reports_;
};

}  // namespace multiplexer::core
