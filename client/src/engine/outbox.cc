// Places, holds, hands over and gives up on messages. Under the engine's lock.
#include "client/src/engine/outbox.h"

#include "client/src/engine/engine.h"
#include "proto/frame.h"

namespace multiplexer::detail {
namespace {

bool in_ledger(const Outgoing& outgoing) {
  return outgoing.origin == Origin::kProgram || outgoing.origin == Origin::kLibrary;
}

// A lane that has no live connection follows its messages.
void lead_lane(const Outgoing& outgoing, const Connection& connection) {
  const LanePtr lane = outgoing.lane.lock();
  if (lane == nullptr) return;
  const Connection* current = Access::live(lane->connection());
  if (current == nullptr || !Brokers::takes_new_traffic(*current)) Access::bind(*lane, connection.wrapper());
}

}  // namespace

Outbox::Outbox(Engine& engine) : engine_(engine), expiry_timer_(engine.timers, [this] { expire(); }) {}

char* Outbox::start_frame(std::size_t body_bytes, Frame& frame) {
  return arena_.allocate(mx::proto::kHeaderBytes + body_bytes, frame) + mx::proto::kHeaderBytes;
}

void Outbox::seal(const Frame& frame) const {
  mx::proto::seal_frame(const_cast<char*>(frame.bytes.data()), frame.bytes.size() - mx::proto::kHeaderBytes,
                        engine_.dialect);
}

Outgoing Outbox::frame_of(const Draft& draft, Time deadline) {
  Outgoing outgoing{.id = draft.fields().id, .deadline = deadline, .type = draft.fields().type};
  draft.write(start_frame(draft.size(), outgoing.frame));
  return outgoing;
}

void Outbox::send(const Draft& draft, const Sending& sending, Time deadline) {
  route(frame_of(draft, deadline), sending, draft.fields().references != 0 || sending.origin == Origin::kLibrary);
}

std::uint64_t Outbox::send_control(Connection& connection, std::uint32_t type, std::string_view payload) {
  Draft draft(mx::proto::Envelope{.message = payload, .type = type});
  engine_.complete(draft);
  Outgoing outgoing = frame_of(draft, kNever);
  seal(outgoing.frame);
  connection.push(std::move(outgoing));
  return draft.fields().id;
}

void Outbox::send_only_on(Connection& connection, Draft draft, Time deadline) {
  engine_.complete(draft);
  Outgoing outgoing = frame_of(draft, deadline);
  seal(outgoing.frame);
  outgoing.sequence = engine_.ledger.next_sequence();
  place(std::move(outgoing), connection);
}

void Outbox::account(const Outgoing& outgoing) {
  if (in_ledger(outgoing)) engine_.ledger.enter(outgoing.frame.bytes.size());
  if (outgoing.ticket != nullptr) ++outgoing.ticket->copies;
}

void Outbox::route(Outgoing&& outgoing, const Sending& sending, bool is_answer) {
  seal(outgoing.frame);
  outgoing.sequence = engine_.ledger.next_sequence();
  outgoing.origin = sending.origin;
  if (sending.ticket != nullptr) outgoing.ticket = sending.ticket;
  if (sending.all) return send_copies(std::move(outgoing), sending);
  account(outgoing);

  Connection* connection = nullptr;
  if (Lane* lane = sending.lane.get()) {
    if (lane->closed()) return drop(outgoing, DropReason::CONNECTION_LOST);
    outgoing.lane = sending.lane;
    outgoing.pinned = lane->pinned();
    connection = Access::live(lane->connection());
    if (connection == nullptr || !(outgoing.pinned || Brokers::takes_new_traffic(*connection))) {
      // A pinned lane seeded with a connection that is still on its way waits for that one.
      connection = outgoing.pinned && lane->holds_connection() ? engine_.brokers.find(lane->connection())
                                                               : engine_.brokers.next();
      if (connection != nullptr) Access::bind(*lane, connection->wrapper());
    }
  } else {
    if (sending.preferred != nullptr) connection = Access::live(*sending.preferred);
    // A broker that leaves still carries the answers to what came through it.
    if (connection == nullptr || !(is_answer || Brokers::takes_new_traffic(*connection))) {
      connection = engine_.brokers.next_with_room();
    }
  }
  if (connection == nullptr) return hold(std::move(outgoing));
  place(std::move(outgoing), *connection);
}

void Outbox::send_copies(Outgoing&& outgoing, const Sending& sending) {
  outgoing.copy = true;
  if (outgoing.ticket == nullptr) outgoing.ticket = std::make_shared<Ticket>();
  std::vector<Connection*> takers;
  for (Connection& connection : engine_.brokers.connections()) {
    const bool expected = connection.standing.first && connection.phase() < Connection::Phase::kLive;
    if (Brokers::takes_new_traffic(connection) || (expected && sending.used == nullptr)) takers.push_back(&connection);
  }
  // All are counted before any can end, so that the ticket is not taken for lost early.
  for (std::size_t copy = 0; copy < std::max<std::size_t>(takers.size(), 1); ++copy) account(outgoing);
  if (takers.empty()) return hold(std::move(outgoing));
  for (Connection* connection : takers) {
    if (sending.used != nullptr) sending.used->push_back(connection->wrapper());
    place(Outgoing(outgoing), *connection);
  }
}

void Outbox::place(Outgoing&& outgoing, Connection& connection) {
  if (connection.phase() != Connection::Phase::kLive) {
    return wait(std::move(outgoing), connection.waiting, DropReason::NO_CONNECTION);
  }
  if (!connection.has_room()) return wait(std::move(outgoing), connection.waiting, DropReason::NO_ROOM);
  connection.push(std::move(outgoing));
  connection.write_if_gathered();
}

void Outbox::wait(Outgoing&& outgoing, WaitingQueue& queue, DropReason otherwise) {
  if (outgoing.deadline <= engine_.now()) return drop(outgoing, otherwise);
  if (outgoing.ticket != nullptr && outgoing.ticket->state == Ticket::kPending) outgoing.ticket->connection = {};
  expiry_timer_.set_if_sooner(outgoing.deadline);
  queue.push(std::move(outgoing));
}

void Outbox::hold(Outgoing&& outgoing) {
  if (outgoing.deadline <= engine_.now()) return give_up_holding(std::move(outgoing));
  wait(std::move(outgoing), held_, DropReason::NO_CONNECTION);
}

// A broker that only just came back may lack its consumers, but that is a better chance than none.
void Outbox::give_up_holding(Outgoing&& outgoing) {
  Connection* connection = outgoing.origin == Origin::kProgram ? engine_.brokers.any_with_room() : nullptr;
  if (connection == nullptr) {
    return drop(outgoing, engine_.brokers.any_chosen() ? DropReason::NO_ROOM : DropReason::NO_CONNECTION);
  }
  lead_lane(outgoing, *connection);
  connection->push(std::move(outgoing));
}

void Outbox::refill(Connection& connection) {
  WaitingQueue& own = connection.waiting;
  const bool takes_held = !held_.empty() && engine_.brokers.is_chosen(connection);
  while (connection.has_room()) {
    if (takes_held && !held_.empty() && (own.empty() || held_.front().sequence < own.front().sequence)) {
      connection.push(held_.take());
    } else if (!own.empty()) {
      connection.push(own.take());
    } else {
      break;
    }
  }
}

void Outbox::release_held(Connection& connection) {
  // Both queues are in the order sent, and so is the result.
  WaitingQueue own = std::exchange(connection.waiting, {});
  while (!held_.empty() || !own.empty()) {
    const bool held_first = own.empty() || (!held_.empty() && held_.front().sequence < own.front().sequence);
    Outgoing outgoing = held_first ? held_.take() : own.take();
    if (held_first) lead_lane(outgoing, connection);
    connection.waiting.push(std::move(outgoing));
  }
}

void Outbox::hand_over(Connection& from) {
  Fifo<Outgoing> unwritten = from.take_queue();
  std::size_t had_a_place = unwritten.size();
  while (!from.waiting.empty()) unwritten.push(from.waiting.take());
  if (unwritten.empty()) return;

  Connection* heir = engine_.brokers.next();
  WaitingQueue later = heir == nullptr ? std::exchange(held_, {}) : WaitingQueue();
  for (; !unwritten.empty(); unwritten.pop()) {
    Outgoing& outgoing = unwritten.front();
    const bool was_queued = had_a_place != 0;
    had_a_place -= was_queued ? 1 : 0;
    if (outgoing.origin == Origin::kConnection || outgoing.pinned || (outgoing.copy && heir != nullptr)) {
      drop(outgoing, DropReason::CONNECTION_LOST);
    } else if (heir != nullptr) {
      lead_lane(outgoing, *heir);
      // What had found room keeps its claim, however long ago its time to wait for room ran out.
      if (was_queued) {
        heir->push(std::move(outgoing));
      } else {
        place(std::move(outgoing), *heir);
      }
    } else if (outgoing.copy && outgoing.ticket->copies > 1) {
      finish(outgoing, true);  // another copy is still on its way, and the last is the one to hold
    } else {
      while (!later.empty() && later.front().sequence < outgoing.sequence) held_.push(later.take());
      hold(std::move(outgoing));
    }
  }
  while (!later.empty()) held_.push(later.take());
}

void Outbox::expire() {
  Fifo<Outgoing> expired;
  expiry_timer_.set_if_sooner(held_.expire(engine_.now(), expired));
  while (!expired.empty()) give_up_holding(expired.take());
  for (Connection& connection : engine_.brokers.connections()) {
    expiry_timer_.set_if_sooner(connection.waiting.expire(engine_.now(), expired));
    const bool live = connection.phase() == Connection::Phase::kLive;
    while (!expired.empty()) drop(expired.take(), live ? DropReason::NO_ROOM : DropReason::NO_CONNECTION);
  }
}

void Outbox::drop_all() {
  for (Connection& connection : engine_.brokers.connections()) {
    for (Fifo<Outgoing> queue = connection.take_queue(); !queue.empty();) drop(queue.take(), DropReason::SHUT_DOWN);
    while (!connection.waiting.empty()) drop(connection.waiting.take(), DropReason::SHUT_DOWN);
  }
  while (!held_.empty()) drop(held_.take(), DropReason::SHUT_DOWN);
}

std::size_t Outbox::held_for_a_connection() const {
  if (engine_.brokers.any_chosen()) return 0;
  return held_.size() + engine_.batcher.open_records();
}

void Outbox::written(const Outgoing& outgoing, const Connection& connection) {
  if (Ticket* ticket = outgoing.ticket.get()) {
    if (ticket->state == Ticket::kPending) ticket->connection = connection.wrapper();
    if (ticket->batch != nullptr) {
      for (const Batch::Record& record : ticket->batch->records) {
        if (record.ticket != nullptr) engine_.ledger.resolve(*record.ticket, true);
      }
    }
    engine_.ledger.resolve(*ticket, true);
  }
  finish(outgoing, true);
}

void Outbox::drop(const Outgoing& outgoing, DropReason reason) {
  if (outgoing.ticket != nullptr && outgoing.ticket->batch != nullptr) {
    for (const Batch::Record& record : outgoing.ticket->batch->records) {
      engine_.ledger.report_drop(record.id, outgoing.type, reason);
      if (record.ticket != nullptr) engine_.ledger.resolve(*record.ticket, false);
    }
  } else if (outgoing.origin == Origin::kProgram) {
    engine_.ledger.report_drop(outgoing.id, outgoing.type, reason);
  }
  engine_.note_progress();
  finish(outgoing, outgoing.origin != Origin::kProgram);
}

void Outbox::finish(const Outgoing& outgoing, bool succeeded) {
  if (outgoing.ticket != nullptr && --outgoing.ticket->copies == 0) engine_.ledger.resolve(*outgoing.ticket, false);
  if (in_ledger(outgoing)) engine_.ledger.leave(outgoing.sequence, outgoing.frame.bytes.size(), succeeded);
}

}  // namespace multiplexer::detail
