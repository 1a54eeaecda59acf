// Puts each message on a connection, or keeps it until one comes up or has room, and writes the connections.
//
// A message waits only while its connection's queue is full, or all the chosen ones' are: room is refilled as soon as
// it appears. So a message that finds room overtakes nothing. One that follows its key waits for that key's
// connection, or with its path while the key moves.
#pragma once

#include <cstdint>
#include <vector>

#include "client/core/brokers.h"
#include "client/core/draft.h"
#include "client/core/key_slots.h"
#include "client/core/ledger.h"
#include "proto/reserved.h"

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
  const StampFields* attempt = nullptr;  // of a query; it has a ticket
};

inline const LanePtr* lane_of(const LanePtr& lane) { return lane != nullptr ? &lane : nullptr; }

class Outbox {
 public:
  Outbox(Context& context, Brokers& brokers, KeySlots& slots, Ledger& ledger, OutputBlocks& blocks)
      : context_(context), brokers_(brokers), slots_(slots), ledger_(ledger), arena_(blocks) {}

  // Chooses the message's connection, and returns where to write its body. commit() sends it, if it is the next call.
  char* claim(std::size_t body_bytes, const Sending& sending, const mx::proto::Envelope& fields) {
    order_ = Order::kNone;
    trailer_bytes_ = 0;
    moving_ = nullptr;
    const bool free = sending.lane == nullptr && sending.preferred == nullptr && !sending.all;
    claimed_ = free ? choose_freely(body_bytes, sending, fields) : choose(body_bytes, sending, fields);
    if (sending.attempt != nullptr) trailer_bytes_ = sending.attempt->write(trailer_.data()) - trailer_.data();
    FrameArena& arena = claimed_ != nullptr ? claimed_->arena : arena_;
    return arena.reserve(mx::proto::kHeaderBytes + body_bytes + trailer_bytes_) + mx::proto::kHeaderBytes;
  }
  // A drop is reported by `label`'s id and type, or with none by what the bytes say.
  void commit(std::size_t body_bytes, const Sending& sending, const mx::proto::Envelope* label = nullptr) {
    FrameArena& arena = claimed_ != nullptr ? claimed_->arena : arena_;
    if (trailer_bytes_ != 0)
      std::memcpy(arena.next() + mx::proto::kHeaderBytes + body_bytes, trailer_.data(), trailer_bytes_);
    const std::size_t bytes = mx::proto::kHeaderBytes + body_bytes + trailer_bytes_;
    if (sending.attempt == nullptr) mx::proto::seal_frame(arena.next(), body_bytes + trailer_bytes_, context_.dialect);
    Connection* const connection = claimed_;
    if (connection == nullptr || connection->idle() || connection->blocked() || !connection->has_room() ||
        label != nullptr || !may_join(connection->back(), arena, sending, order_)) {
      return commit_slowly(arena, bytes, sending, label);
    }
    join(connection->back(), arena, bytes);
    connection->note_joined_frame(bytes);
    if (connection->has_gathered()) write(*connection);
  }
  // Both, for a draft that is complete.
  void send(const Draft& draft, const Sending& sending) {
    draft.write(claim(draft.size(), sending, draft.fields()));
    commit(draft.size(), sending, draft.is_irregular() ? &draft.fields() : nullptr);
  }
  // Sends a plain event if it can join the last run of its key's connection. `write_body` has `slack` bytes to spare.
  template <typename WriteBody>
  [[gnu::always_inline]] bool append(const BareEvent& event, std::size_t bare_bytes, std::size_t slack,
                                     WriteBody write_body) {
    Connection* const connection = slots_.connection(slots_.use(event.type, event.key));
    if (connection == nullptr || connection->idle() || connection->blocked() || !connection->has_room()) return false;
    FrameArena& arena = connection->arena;
    Run& run = connection->back();
    const bool stamped = slots_.several();
    const std::size_t body_bytes = bare_bytes + (stamped ? EpochField::kBytes : 0);
    const std::size_t bytes = mx::proto::kHeaderBytes + body_bytes;
    if (arena.room() < bytes + slack || event.type <= mx::proto::message_type::kLastReserved ||
        !may_join(run, arena, {.timeout = event.timeout}, stamped ? Order::kStamped : Order::kByKey)) {
      return false;
    }
    char* const frame = arena.next();
    join(run, arena, bytes);
    connection->note_joined_frame(bytes);
    connection->seal_later(frame, body_bytes);
    write_body(frame + mx::proto::kHeaderBytes);
    if (stamped) slots_.epoch_field().write(frame + mx::proto::kHeaderBytes + bare_bytes);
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
  // Moves what has not been written, from a connection that has ended or is avoided. `next` may be null.
  void hand_over(Connection& from, Connection* next);
  // Takes the messages that follow their keys and wait for room at the path's connection, to wait with the path.
  void hold_back_waiting(Path& path);
  // Gives the path's moving slots, and all that waits for them, to `next`; with null, to the first that comes up.
  void release(Path& path, Connection* next);
  void check_time();
  void drop_all();
  // Reports what was written and will never arrive.
  void report_lost(Fifo<Run> runs, DropReason reason);

  bool holds_for_a_move() const {
    return std::ranges::any_of(slots_.paths, [](const Path& path) { return !path.held.empty(); });
  }
  std::size_t held_frames() const {
    std::size_t frames = held_.frames();
    for (const Path& path : slots_.paths) frames += path.held.frames();
    return frames;
  }

 private:
  static bool is_plain(const Sending& sending) {
    return sending.token == 0 && sending.ticket == nullptr && !sending.all;
  }
  [[gnu::always_inline]] bool may_join(const Run& run, const FrameArena& arena, const Sending& sending,
                                       Order order) const {
    return run.open && run.order == order && is_plain(sending) && arena.follows(run) &&
           run.timeout == sending.timeout && run.origin == sending.origin && ledger_.may_grow(run) &&
           run.lane.get() == (sending.lane != nullptr ? sending.lane->get() : nullptr);
  }
  void join(Run& run, FrameArena& arena, std::size_t bytes) {
    run.end += bytes;
    ++run.frames;
    arena.skip(bytes);
    ledger_.grow(bytes);
  }

  Connection* choose_freely(std::size_t body_bytes, const Sending& sending, const mx::proto::Envelope& fields) {
    // A query with no key takes the connections in turn.
    if ((fields.references != 0 && !slots_.as_one()) || fields.type <= mx::proto::message_type::kLastReserved ||
        (sending.origin == Origin::kLibrary && !fields.has_key)) {
      return brokers_.next_with_room();
    }
    order_ = Order::kByKey;
    if (slots_.several()) prepare_epoch(body_bytes, sending, fields);
    const unsigned slot = slots_.use(fields.type, fields.has_key ? &fields.key : nullptr);
    Connection* const connection = slots_.connection(slot);
    if (connection == nullptr) moving_ = slots_.path_of(slot);
    return connection;
  }
  void prepare_epoch(std::size_t body_bytes, const Sending& sending, const mx::proto::Envelope& fields);
  Connection* choose(std::size_t body_bytes, const Sending& sending, const mx::proto::Envelope& fields);
  void commit_slowly(FrameArena& arena, std::size_t bytes, const Sending& sending, const mx::proto::Envelope* label);
  bool join_at_back(FrameArena& arena, std::size_t bytes, const Sending& sending, Time deadline);
  void send_copies(Run&& run, const Sending& sending);
  void account(const Run& run);
  void place(Run&& run, Connection& connection);
  void wait(Run&& run, WaitingQueue& queue, DropReason otherwise);
  void hold(Run&& run);
  void hold_in_order(Run&& run, WaitingQueue& later);
  void hold_for_move(Run&& run, Path& path);
  void restamp(const Run& run);
  void strand(Run& run, bool whole, const Connection& connection);
  void give_up_holding(Run&& run);
  void report(const Run& run, DropReason reason);
  void drop(const Run& run, DropReason reason);
  void finish(const Run& run, bool succeeded);

  Context& context_;
  Brokers& brokers_;
  KeySlots& slots_;
  Ledger& ledger_;
  FrameArena arena_;
  WaitingQueue held_;  // for any connection: one to come up, or room on a chosen one
  bool had_choice_ = false;
  std::uint64_t last_copy_ = 0;

  // From claim() to commit().
  Connection* claimed_ = nullptr;
  Path* moving_ = nullptr;  // where it waits instead
  Order order_ = Order::kNone;
  std::size_t trailer_bytes_ = 0;
  std::array<char, StampFields::kMostBytes> trailer_{};
};

}  // namespace multiplexer::core
