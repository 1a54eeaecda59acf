// Puts each message on a connection, or keeps it until one comes up or has room, and writes the connections.
//
// A message waits only while its connection's queue is full, or all the chosen ones' are: room is refilled as soon as
// it appears. So a message that finds room overtakes nothing.
#pragma once

#include <cstdint>
#include <vector>

#include "client/core/brokers.h"
#include "client/core/draft.h"
#include "client/core/ledger.h"

namespace multiplexer::core {

// How one message is to be sent. It points to what the caller has.
struct Sending {
  Duration timeout = kDefaultTimeout;
  const LanePtr* lane = nullptr;  // never to a null one: see lane_of()
  const ConnectionWrapper* preferred = nullptr;
  Token token = 0;
  Time report_by = kNever;                         // the token comes back by then, though the message may still go
  std::vector<ConnectionWrapper>* used = nullptr;  // gets the connections of the copies, all of them live
  bool all = false;
  bool may_batch = false;

  // For the core's own parts.
  Origin origin = Origin::kProgram;
  bool patient = false;  // as if it had the default timeout
  const TicketPtr* ticket = nullptr;
};

inline const LanePtr* lane_of(const LanePtr& lane) { return lane != nullptr ? &lane : nullptr; }

class Outbox {
 public:
  Outbox(Context& context, Brokers& brokers, Ledger& ledger, OutputBlocks& blocks)
      : context_(context), brokers_(brokers), ledger_(ledger), arena_(blocks) {}

  // Chooses the message's connection, and returns where to write its body. commit() sends it, if it is the next call.
  char* claim(std::size_t body_bytes, const Sending& sending, bool is_answer = false) {
    const bool free = sending.lane == nullptr && sending.preferred == nullptr && !sending.all;
    claimed_ = free ? brokers_.next_with_room() : choose(sending, is_answer);
    return (claimed_ != nullptr ? claimed_->arena : arena_).reserve(mx::proto::kHeaderBytes + body_bytes) +
           mx::proto::kHeaderBytes;
  }
  // A drop is reported by `label`'s id and type, or with none by what the bytes say.
  void commit(std::size_t body_bytes, const Sending& sending, const mx::proto::Envelope* label = nullptr) {
    FrameArena& arena = claimed_ != nullptr ? claimed_->arena : arena_;
    const std::size_t bytes = mx::proto::kHeaderBytes + body_bytes;
    mx::proto::seal_frame(arena.next(), body_bytes, context_.dialect);
    Connection* const connection = claimed_;
    if (connection == nullptr || connection->idle() || connection->blocked() || !connection->has_room() ||
        label != nullptr || !may_join(connection->back(), arena, sending)) {
      return commit_slowly(arena, bytes, sending, label);
    }
    join(connection->back(), arena, bytes);
    connection->note_joined_frame(bytes);
    if (connection->has_gathered()) write(*connection);
  }
  // Both, for a draft that is complete.
  void send(const Draft& draft, const Sending& sending) {
    draft.write(claim(draft.size(), sending, draft.fields().references != 0 || sending.origin == Origin::kLibrary));
    commit(draft.size(), sending, draft.is_irregular() ? &draft.fields() : nullptr);
  }
  // Sends a plain event if it can join the last run of the connection in turn. `write_body` has `slack` bytes to spare.
  template <typename WriteBody>
  [[gnu::always_inline]] bool append(std::size_t body_bytes, std::size_t slack, Duration timeout,
                                     WriteBody write_body) {
    Connection* const connection = brokers_.in_turn();
    if (connection == nullptr || connection->idle() || connection->blocked() || !connection->has_room()) return false;
    FrameArena& arena = connection->arena;
    Run& run = connection->back();
    const std::size_t bytes = mx::proto::kHeaderBytes + body_bytes;
    if (arena.room() < bytes + slack || !may_join(run, arena, {.timeout = timeout})) return false;
    char* const frame = arena.next();
    brokers_.pass_turn();
    join(run, arena, bytes);
    connection->note_joined_frame(bytes);
    connection->seal_later(frame, body_bytes);
    write_body(frame + mx::proto::kHeaderBytes);
    if (connection->has_gathered()) write(*connection);
    return true;
  }
  // A message of the library's own, such as a refusal.
  void send_own(const MessageView& message);
  // A message that means nothing on another connection.
  void send_only_on(Connection& connection, Draft draft, Time deadline);

  void write(Connection& connection);
  void write_all();
  void refill(Connection& connection);
  // After the brokers' choice has changed.
  void refill_chosen();
  void hand_over(Connection& from);
  void check_time();
  void drop_all();
  // Reports what was written and will never arrive.
  void report_lost(Fifo<Run> runs, DropReason reason);

  std::size_t held_frames() const { return held_.frames(); }

 private:
  static bool is_plain(const Sending& sending) {
    return sending.token == 0 && sending.ticket == nullptr && !sending.all;
  }
  [[gnu::always_inline]] bool may_join(const Run& run, const FrameArena& arena, const Sending& sending) const {
    return run.open && is_plain(sending) && arena.follows(run) && run.timeout == sending.timeout &&
           run.origin == sending.origin && ledger_.may_grow(run) &&
           run.lane.get() == (sending.lane != nullptr ? sending.lane->get() : nullptr);
  }
  void join(Run& run, FrameArena& arena, std::size_t bytes) {
    run.end += bytes;
    ++run.frames;
    arena.skip(bytes);
    ledger_.grow(bytes);
  }

  Connection* choose(const Sending& sending, bool is_answer);
  void commit_slowly(FrameArena& arena, std::size_t bytes, const Sending& sending, const mx::proto::Envelope* label);
  bool join_at_back(FrameArena& arena, std::size_t bytes, const Sending& sending, Time deadline);
  void send_copies(Run&& run, const Sending& sending);
  void account(const Run& run);
  void place(Run&& run, Connection& connection);
  void wait(Run&& run, WaitingQueue& queue, DropReason otherwise);
  void hold(Run&& run);
  void give_up_holding(Run&& run);
  void report(const Run& run, DropReason reason);
  void drop(const Run& run, DropReason reason);
  void finish(const Run& run, bool succeeded);

  Context& context_;
  Brokers& brokers_;
  Ledger& ledger_;
  FrameArena arena_;
  WaitingQueue held_;  // for any connection: one to come up, or room on a chosen one
  Connection* claimed_ = nullptr;
  bool had_choice_ = false;
};

}  // namespace multiplexer::core
