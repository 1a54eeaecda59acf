// Places, holds, writes, hands over and gives up on messages.
#include "client/core/outbox.h"

#include "proto/batch.h"

namespace multiplexer::core {
namespace {

constexpr int kMostWritesInARow = 8;  // then a backlog lets the reading have its turn

// Long deadlines are rounded up to a step, so that the messages of one step can share a run.
constexpr Duration kDeadlineStep = std::chrono::milliseconds(1);
constexpr Duration kShortestRounded = 100 * kDeadlineStep;

bool in_ledger(const Run& run) { return run.origin == Origin::kProgram || run.origin == Origin::kLibrary; }

// A lane that has no live connection follows its messages.
void lead_lane(const Run& run, const Connection& connection) {
  if (run.lane == nullptr) return;
  const Connection* current = Access::live(Access::held(*run.lane));
  if (current == nullptr || !Brokers::takes_new_traffic(*current)) Access::bind(*run.lane, connection.wrapper());
}

Time rounded_deadline(Time now, Duration timeout) {
  if (timeout < kShortestRounded || timeout == kForever) return after(now, timeout);
  return now + timeout + (kDeadlineStep - (now + timeout).time_since_epoch() % kDeadlineStep) % kDeadlineStep;
}

}  // namespace

// A marker does not reach those whom override rules choose, so such an event is never discarded.
void Outbox::prepare_epoch(std::size_t body_bytes, const Sending& sending, const mx::proto::Envelope& fields) {
  if (fields.to != 0) slots_.note_addressee(fields.to);
  if (sending.origin != Origin::kProgram || fields.has_override_rules ||
      body_bytes > MAX_MESSAGE_SIZE - EpochField::kBytes) {
    return;
  }
  order_ = Order::kStamped;
  trailer_bytes_ = EpochField::kBytes;
  slots_.epoch_field().write(trailer_.data());
}

Connection* Outbox::choose(std::size_t body_bytes, const Sending& sending, const mx::proto::Envelope& fields) {
  if (sending.all) {
    if (slots_.several() && fields.sender == context_.instance_id &&
        body_bytes <= MAX_MESSAGE_SIZE - StampFields::kMostBytes) {
      const StampFields stamp{.copy = ++last_copy_, .check = StampFields::check_of(fields.id, fields.sender)};
      trailer_bytes_ = stamp.write(trailer_.data()) - trailer_.data();
    }
    return nullptr;
  }
  if (sending.lane == nullptr) {
    // A broker that leaves still carries the answers to what came through it.
    const bool is_answer = fields.references != 0 || sending.origin == Origin::kLibrary;
    Connection* preferred = Access::live(*sending.preferred);
    // What a handler sends prefers its request's connection, unasked. That is for answers.
    const bool suits =
        preferred != nullptr &&
        (is_answer ? !preferred->health.avoided : !sending.may_batch && Brokers::takes_new_traffic(*preferred));
    return suits ? preferred : choose_freely(body_bytes, sending, fields);
  }
  Lane& lane = **sending.lane;
  if (Access::closed(lane)) return nullptr;
  const ConnectionWrapper& held = Access::held(lane);
  Connection* connection = Access::live(held);
  if (connection != nullptr && (Brokers::takes_new_traffic(*connection) || lane.pinned())) return connection;
  // A pinned lane seeded with a connection that is still on its way waits for that one.
  connection = lane.pinned() && Access::state(held) != nullptr ? brokers_.find(held) : brokers_.next();
  if (connection != nullptr) Access::bind(lane, connection->wrapper());
  return connection;
}

// Where the frame may have to wait, it joins only a run that has its deadline.
bool Outbox::join_at_back(FrameArena& arena, std::size_t bytes, const Sending& sending, Time deadline) {
  const auto joins = [&](Run& run) {
    if (run.deadline != deadline || !may_join(run, arena, sending, order_)) return false;
    join(run, arena, bytes);
    return true;
  };
  if (claimed_ != nullptr && claimed_->live() && claimed_->has_room()) {
    if (claimed_->idle() || !joins(claimed_->back())) return false;
    claimed_->note_joined_frame(bytes);
    return true;
  }
  WaitingQueue& queue = claimed_ != nullptr ? claimed_->waiting : moving_ != nullptr ? moving_->held : held_;
  if (moving_ != nullptr) deadline = kNever;
  if (queue.empty() || deadline <= context_.now || !joins(queue.back())) return false;
  queue.note_joined_frame();
  return true;
}

void Outbox::commit_slowly(FrameArena& arena, std::size_t bytes, const Sending& sending,
                           const mx::proto::Envelope* label) {
  const Time deadline = rounded_deadline(context_.read_clock(), sending.timeout);
  const bool refused = sending.lane != nullptr && Access::closed(**sending.lane);
  if (label == nullptr && !refused && join_at_back(arena, bytes, sending, deadline)) return;

  Run run = arena.take(bytes);
  run.sequence = ledger_.next_sequence();
  run.timeout = sending.timeout;
  run.deadline = deadline;
  run.origin = sending.origin;
  run.order = order_;
  run.is_attempt = sending.attempt != nullptr;
  run.open = label == nullptr && is_plain(sending);
  run.patient = sending.patient || (sending.timeout == kDefaultTimeout && sending.ticket == nullptr);
  if (label != nullptr) {
    run.labelled = true;
    run.label_id = label->id;
    run.label_type = label->type;
  }
  if (sending.lane != nullptr) run.lane = *sending.lane;
  if (sending.ticket != nullptr) {
    run.ticket = *sending.ticket;
  } else if (!is_plain(sending)) {
    run.ticket = ledger_.open_ticket(sending.token, sending.report_by, run.patient);
  }
  if (sending.all) return send_copies(std::move(run), sending);
  account(run);
  if (refused) return drop(run, DropReason::CONNECTION_LOST);
  if (moving_ != nullptr) return hold_for_move(std::move(run), *moving_);
  if (claimed_ == nullptr) return hold(std::move(run));
  place(std::move(run), *claimed_);
}

void Outbox::send_own(const MessageView& message) {
  // A peer's ping or workflow may be as large as a message can be, and then its echo is not one.
  if (context_.closed || message.payload.size() + message.workflow.size() > MAX_MESSAGE_SIZE - MAX_KEY_SIZE) return;
  Draft draft(message);
  draft.complete(context_.next_id(), context_.instance_id);
  send(draft, {.preferred = message.connection, .origin = Origin::kLibrary});
}

void Outbox::send_only_on(Connection& connection, Draft draft, Time deadline) {
  draft.complete(0, context_.instance_id);
  char* const frame = connection.arena.reserve(mx::proto::kHeaderBytes + draft.size());
  draft.write(frame + mx::proto::kHeaderBytes);
  mx::proto::seal_frame(frame, draft.size(), context_.dialect);
  Run run = connection.arena.take(mx::proto::kHeaderBytes + draft.size());
  run.sequence = ledger_.next_sequence();
  run.deadline = deadline;
  place(std::move(run), connection);
}

void Outbox::account(const Run& run) {
  if (in_ledger(run)) ledger_.enter(run.size());
  if (run.ticket != nullptr) ++run.ticket->copies;
}

void Outbox::send_copies(Run&& run, const Sending& sending) {
  run.copy = true;
  std::pmr::vector<Connection*> targets(&context_.memory);
  for (Connection& connection : brokers_.connections()) {
    const bool expected =
        connection.health.first && !connection.health.spare && connection.phase() < Connection::Phase::kLive;
    if (Brokers::takes_new_traffic(connection) || (expected && sending.used == nullptr)) targets.push_back(&connection);
  }
  // All are counted before any can end, so that the ticket is not taken for lost early.
  for (std::size_t copy = 0; copy < std::max<std::size_t>(targets.size(), 1); ++copy) account(run);
  if (targets.empty()) return hold(std::move(run));
  for (Connection* connection : targets) {
    if (sending.used != nullptr) sending.used->push_back(connection->wrapper());
    place(Run(run), *connection);
  }
}

void Outbox::place(Run&& run, Connection& connection) {
  if (!connection.live()) return wait(std::move(run), connection.waiting, DropReason::NO_CONNECTION);
  if (!connection.has_room()) return wait(std::move(run), connection.waiting, DropReason::NO_ROOM);
  connection.push(std::move(run));
  if (connection.has_gathered()) write(connection);
}

void Outbox::wait(Run&& run, WaitingQueue& queue, DropReason otherwise) {
  if (run.deadline_given(context_.progress_at) <= context_.now) return drop(run, otherwise);
  if (run.ticket != nullptr && run.ticket->state == Ticket::kPending) run.ticket->connection = {};
  ledger_.close_runs_before(run.sequence);
  context_.due_by(run.deadline);
  queue.push(std::move(run));
}

void Outbox::hold(Run&& run) {
  if (run.deadline_given(context_.progress_at) <= context_.now) return give_up_holding(std::move(run));
  wait(std::move(run), held_, DropReason::NO_CONNECTION);
}

// Among those that are held already, which the caller has taken out as `later`.
void Outbox::hold_in_order(Run&& run, WaitingQueue& later) {
  while (!later.empty() && later.front().sequence < run.sequence) held_.push(later.take());
  hold(std::move(run));
}

// A move counts against no event's timeout. A query gives it half of its stage, and then goes ahead of its key.
void Outbox::hold_for_move(Run&& run, Path& path) {
  const Time stage_deadline = run.is_attempt ? run.ticket->stage_deadline : kNever;
  run.deadline = stage_deadline != kNever ? context_.now + time_left(context_.now, stage_deadline) / 2 : kNever;
  if (run.ticket != nullptr && run.ticket->state == Ticket::kPending) run.ticket->connection = {};
  if (run.ticket != nullptr) run.ticket->moved_at = kNever;
  ledger_.close_runs_before(run.sequence);
  context_.due_by(run.deadline);
  path.held.push(std::move(run));
}

void Outbox::hold_back_waiting(Path& path) {
  WaitingQueue later = std::exchange(path.held, {});
  for (WaitingQueue waiting = std::exchange(path.connection->waiting, {}); !waiting.empty();) {
    Run run = waiting.take();
    run.order != Order::kNone ? hold_for_move(std::move(run), path) : path.connection->waiting.push(std::move(run));
  }
  while (!later.empty()) path.held.push(later.take());
}

void Outbox::release(Path& path, Connection* next) {
  // Nothing tells which of the slots the runs are of.
  slots_.used |= path.moving;
  slots_.place(path.moving, next);
  WaitingQueue later = next == nullptr ? std::exchange(held_, {}) : WaitingQueue();
  for (WaitingQueue held = std::exchange(path.held, {}); !held.empty();) {
    Run run = held.take();
    run.open = false;
    if (run.ticket != nullptr) run.ticket->moved_at = context_.now;
    run.deadline = run.is_attempt ? run.ticket->stage_deadline : after(context_.now, run.timeout);
    restamp(run);
    next != nullptr ? place(std::move(run), *next) : hold_in_order(std::move(run), later);
  }
  while (!later.empty()) held_.push(later.take());
}

// What takes a new way is newer than all that took the old one.
void Outbox::restamp(const Run& run) {
  if (run.order != Order::kStamped) return;
  for (char* frame = const_cast<char*>(run.begin); frame != run.end;) {
    const std::size_t body_bytes = mx::proto::read_header(frame).body_bytes;
    char* const end = frame + mx::proto::kHeaderBytes + body_bytes;
    slots_.epoch_field().write(end - EpochField::kBytes);
    mx::proto::seal_frame(std::exchange(frame, end), body_bytes, context_.dialect);
  }
}

// A broker that only just came back may lack its consumers, but that is a better chance than none, unless an earlier
// message of the key may still be waiting.
void Outbox::give_up_holding(Run&& run) {
  const bool overtakes = run.order != Order::kNone && !held_.empty() && held_.front().sequence < run.sequence;
  Connection* connection = run.origin == Origin::kProgram && !overtakes ? brokers_.any_with_room() : nullptr;
  if (connection == nullptr) {
    return drop(run, brokers_.chosen().empty() ? DropReason::NO_CONNECTION : DropReason::NO_ROOM);
  }
  if (run.order == Order::kStamped) {
    slots_.begin_epoch();
    restamp(run);
    slots_.begin_epoch();  // its key may yet go to another
  }
  lead_lane(run, *connection);
  connection->push(std::move(run));
}

void Outbox::write(Connection& connection) {
  for (int round = 0; !connection.idle() && !connection.blocked(); ++round) {
    if (round == kMostWritesInARow) return context_.due_by(context_.now);
    connection.write();
    Run run;
    for (Connection::Written written; (written = connection.take_written(run)) != Connection::Written::kNothing;) {
      if (written == Connection::Written::kPart) {
        if (in_ledger(run)) ledger_.shrink(run.size());
      } else {
        if (run.ticket != nullptr) ledger_.resolve(*run.ticket, true, connection.wrapper());
        finish(run, true);
      }
      if (run.origin == Origin::kProgram || run.origin == Origin::kStranded)
        connection.keep_until_acknowledged(std::move(run));
    }
    if (connection.live() && !connection.failure()) refill(connection);
  }
}

void Outbox::write_all() {
  for (Connection& connection : brokers_.connections()) write(connection);
  context_.has_output = false;
}

void Outbox::refill(Connection& connection) {
  WaitingQueue& own = connection.waiting;
  const bool takes_held = !held_.empty() && brokers_.is_chosen(connection);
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

void Outbox::refill_chosen() {
  const std::vector<Connection*>& chosen = brokers_.chosen();
  if (!std::exchange(had_choice_, !chosen.empty()) && !chosen.empty()) {
    // What was held for want of a connection goes to the first, in the order sent.
    Connection& first = *chosen.front();
    slots_.place(slots_.unplaced(), &first);
    WaitingQueue own = std::exchange(first.waiting, {});
    while (!held_.empty() || !own.empty()) {
      const bool held_first = own.empty() || (!held_.empty() && held_.front().sequence < own.front().sequence);
      Run run = held_first ? held_.take() : own.take();
      if (held_first) {
        lead_lane(run, first);
        restamp(run);
      }
      first.waiting.push(std::move(run));
    }
  }
  for (Connection* connection : chosen) refill(*connection);
}

void Outbox::strand(Run& run, bool whole, const Connection& connection) {
  if (!whole) {
    if (in_ledger(run)) ledger_.shrink(run.size());
  } else {
    if (run.ticket != nullptr) ledger_.resolve(*run.ticket, true, connection.wrapper());
    finish(run, true);
    run.ticket.reset();
  }
  run.origin =
      run.origin == Origin::kProgram || run.origin == Origin::kStranded ? Origin::kStranded : Origin::kConnection;
}

void Outbox::hand_over(Connection& from, Connection* next) {
  Fifo<Run> unwritten =
      from.live() ? from.take_queue([&](Run& run, bool whole) { strand(run, whole, from); }) : from.take_queue();
  std::size_t had_a_place = unwritten.size();
  while (!from.waiting.empty()) unwritten.push(from.waiting.take());
  if (unwritten.empty()) return;

  WaitingQueue later = next == nullptr ? std::exchange(held_, {}) : WaitingQueue();
  for (; !unwritten.empty(); unwritten.pop()) {
    Run& run = unwritten.front();
    const bool was_queued = had_a_place != 0;
    had_a_place -= was_queued ? 1 : 0;
    const bool pinned = run.lane != nullptr && run.lane->pinned();
    const bool is_tied = run.origin == Origin::kConnection || run.origin == Origin::kStranded || pinned;
    if (!is_tied) restamp(run);
    if (is_tied && from.live()) {
      was_queued ? from.push(std::move(run)) : place(std::move(run), from);
    } else if (is_tied || (run.copy && next != nullptr)) {
      drop(run, DropReason::CONNECTION_LOST);
    } else if (next != nullptr) {
      lead_lane(run, *next);
      // What had found room keeps its claim, however long ago its time to wait for room ran out.
      if (was_queued) {
        next->push(std::move(run));
      } else {
        place(std::move(run), *next);
      }
    } else if (run.copy && run.ticket->copies > 1) {
      finish(run, true);  // another copy is still on its way, and the last is the one to hold
    } else {
      hold_in_order(std::move(run), later);
    }
  }
  while (!later.empty()) held_.push(later.take());
}

void Outbox::check_time() {
  Fifo<Run> expired;
  context_.due_by(held_.expire(context_.now, context_.progress_at, expired));
  while (!expired.empty()) give_up_holding(expired.take());
  for (Path& path : slots_.paths) context_.due_by(path.held.expire(context_.now, Time(), expired));
  for (; !expired.empty(); expired.pop()) {
    Run& attempt = expired.front();
    attempt.order = Order::kNone;
    attempt.deadline = attempt.ticket->stage_deadline;
    Connection* const next = brokers_.next();
    next != nullptr ? place(std::move(attempt), *next) : hold(std::move(attempt));
  }
  for (Connection& connection : brokers_.connections()) {
    context_.due_by(connection.waiting.expire(context_.now, connection.progress_at(), expired));
    while (!expired.empty()) drop(expired.take(), connection.live() ? DropReason::NO_ROOM : DropReason::NO_CONNECTION);
  }
}

void Outbox::drop_all() {
  for (Connection& connection : brokers_.connections()) {
    for (Fifo<Run> queue = connection.take_queue(); !queue.empty();) drop(queue.take(), DropReason::SHUT_DOWN);
    while (!connection.waiting.empty()) drop(connection.waiting.take(), DropReason::SHUT_DOWN);
  }
  for (Path& path : slots_.paths) {
    while (!path.held.empty()) drop(path.held.take(), DropReason::SHUT_DOWN);
  }
  while (!held_.empty()) drop(held_.take(), DropReason::SHUT_DOWN);
}

void Outbox::report_lost(Fifo<Run> runs, DropReason reason) {
  for (; !runs.empty(); runs.pop()) report(runs.front(), reason);
}

void Outbox::report(const Run& run, DropReason reason) {
  if (run.labelled) return ledger_.report_drop(run.label_id, run.label_type, reason);
  std::vector<std::string_view> bodies;
  for (const char* frame = run.begin; frame != run.end;) {
    const std::string_view body(frame + mx::proto::kHeaderBytes, mx::proto::read_header(frame).body_bytes);
    frame = body.end();
    mx::proto::Envelope envelope;
    context_.parser.read(body, envelope);
    if (!envelope.has_batch || !mx::proto::split_batch(envelope.batch, bodies)) {
      ledger_.report_drop(envelope.id, envelope.type, reason);
      continue;
    }
    for (const std::string_view record : bodies) ledger_.report_drop(id_in(record), envelope.type, reason);
  }
}

void Outbox::drop(const Run& run, DropReason reason) {
  if (run.origin == Origin::kProgram || run.origin == Origin::kStranded) report(run, reason);
  finish(run, run.origin != Origin::kProgram);
}

void Outbox::finish(const Run& run, bool succeeded) {
  if (run.ticket != nullptr && --run.ticket->copies == 0) ledger_.resolve(*run.ticket, false);
  if (in_ledger(run)) ledger_.leave(run.sequence, run.size(), succeeded);
}

}  // namespace multiplexer::core
