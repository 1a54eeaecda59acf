// When keys move, and the markers that they wait for.
#include "client/core/mover.h"

#include "proto/rendezvous.h"
#include "proto/reserved.h"

namespace multiplexer::core {
namespace {

using std::chrono::milliseconds;
using Wait = Path::Wait;

constexpr milliseconds kLeavePatience(5000);  // without progress; as long as a broker waits for a consumer by default
constexpr milliseconds kTrialPatience(10'000);
constexpr milliseconds kLongestTrial(1000);  // after which keys are still held only to spread the load
constexpr milliseconds kReturnSlack(100);
constexpr milliseconds kRetryPause(2000);
constexpr milliseconds kAskingPeriod(250);

unsigned first_of(SlotSet slots) { return std::countr_zero(slots); }

}  // namespace

// By the broker's address, so that a broker which comes back gets the keys that it had.
Connection* Mover::home_of(unsigned slot) const {
  const std::vector<Connection*>& chosen = brokers_.chosen();
  if (chosen.size() <= 1) return chosen.empty() ? nullptr : chosen.front();
  return *std::ranges::max_element(chosen, {}, [&](const Connection* connection) {
    return mx::proto::rendezvous_score(connection->name_hash() ^ context_.instance_id, slot);
  });
}

SlotSet Mover::with_one_home(SlotSet slots) const {
  const Connection* const home = home_of(first_of(slots));
  SlotSet found = 0;
  for (; slots != 0; slots &= slots - 1) {
    if (home_of(first_of(slots)) == home) found |= SlotSet{1} << first_of(slots);
  }
  return found;
}

SlotSet Mover::away_from_home(const Path& path) const {
  SlotSet found = 0;
  if (brokers_.chosen().empty() || (brokers_.chosen().size() == 1 && brokers_.is_chosen(*path.connection))) return 0;
  for (SlotSet slots = path.slots; slots != 0; slots &= slots - 1) {
    if (home_of(first_of(slots)) != path.connection) found |= SlotSet{1} << first_of(slots);
  }
  return found;
}

void Mover::update() {
  for (Path& path : slots_.paths) follow_connection(path);
  for (Path& path : slots_.paths) follow_marker(path);
  for (Path& path : slots_.paths) spread(path);
  slots_.paths.remove_if([](const Path& path) { return path.slots == 0; });
  for (const Path& path : slots_.paths) {
    if (path.wait != Wait::kNone) context_.due_by(std::min(path.ask_at, path.give_up_at));
  }
}

void Mover::stop_spreading() {
  spreads_ = false;
  for (Path& path : slots_.paths) {
    if (path.wait == Wait::kTrial || path.wait == Wait::kReturn) finish_marker(path, false);
  }
  context_.due_by(context_.now);
}

void Mover::follow_connection(Path& path) {
  Connection* const connection = path.connection;
  if (connection == nullptr || path.slots == 0) return;
  if (!connection->live() || connection->health.avoided) {
    if (path.wait != Wait::kLeave || !path.answered) {
      note_doubt(path, connection->live() ? "the broker went silent" : "the connection ended");
      return leave(path);
    }
    if (!connection->live()) path.connection = nullptr;  // its consumers may still be reading
    return;
  }
  if (Brokers::takes_new_traffic(*connection) || path.wait == Wait::kLeave) return;

  slots_.hold(path, path.slots);
  outbox_.hold_back_waiting(path);
  const bool has_had_messages = ((slots_.used | path.marked) & path.slots) != 0;
  if (has_had_messages && slots_.several() && connection->takes_markers())
    return send_marker(path, Wait::kLeave, kLeavePatience);
  // The broker still delivers all that it has. With no way to wait for that, disorder is better than discards.
  note_doubt(path, "the broker is stopping");
  outbox_.release(path, home_of(first_of(path.slots)));
}

void Mover::note_doubt(const Path& path, const char* what) {
  if (!slots_.as_one() || !doubt_.empty() || ((slots_.used | path.marked) & path.slots & 1) == 0) return;
  doubt_ = path.connection != nullptr ? path.connection->name() + ": " + what : what;
}

// All its slots go to one connection, so that no run has to be split.
void Mover::leave(Path& path) {
  if (((slots_.used | path.marked) & path.slots) != 0) slots_.begin_epoch();
  Connection* const next = home_of(first_of(path.slots));
  slots_.hold(path, path.slots);
  if (path.connection != nullptr && (!path.connection->live() || path.connection->health.avoided))
    outbox_.hand_over(*path.connection, next);
  outbox_.release(path, next);
  path.wait = Wait::kNone;
}

void Mover::follow_marker(Path& path) {
  if (path.wait == Wait::kNone) return;
  if (path.answered && path.awaited.empty()) return finish_marker(path, true);
  // The marker itself may lie behind much that the broker is slow to take.
  if (path.wait == Wait::kLeave && !path.answered)
    path.give_up_at = std::max(path.give_up_at, path.connection->progress_at() + kLeavePatience);
  if (context_.now >= path.give_up_at) return finish_marker(path, false);
  if (context_.now >= path.ask_at) ask_consumers(path);
}

void Mover::finish_marker(Path& path, bool passed) {
  const Wait wait = std::exchange(path.wait, Wait::kNone);
  const Duration taken = context_.now - path.marked_at;
  if (wait == Wait::kLeave) {
    if (!passed) {
      note_doubt(path, "a broker stopped while its consumers were behind");
      context_.log(LogLevel::kWarning, "moved keys from a broker that leaves while " +
                                           std::to_string(path.awaited.size()) +
                                           " of its consumers were behind: they discard what is overtaken");
    }
    return leave(path);
  }
  if (!passed) slots_.used |= path.marked;
  path.marked = 0;
  if (!passed || taken > kLongestTrial) path.retry_at = context_.now + std::max<Duration>(kRetryPause, 4 * taken);
  if (wait == Wait::kReturn) {
    Connection* const home = passed ? home_of(first_of(path.moving)) : nullptr;
    if (passed) slots_.begin_epoch();
    return outbox_.release(path, home != nullptr ? home : path.connection);
  }
  if (!passed) return;
  const SlotSet away = away_from_home(path);
  const SlotSet busy = away & slots_.used;
  if (busy != away) slots_.begin_epoch();  // the others move now, and the marker may not have gone to every consumer
  if (busy == 0 || taken > kLongestTrial) return;
  slots_.hold(path, with_one_home(busy));
  send_marker(path, Wait::kReturn, 2 * taken + kReturnSlack);
}

void Mover::spread(Path& path) {
  if (path.slots == 0 || path.wait == Wait::kLeave || !spreads_) return;
  const SlotSet away = away_from_home(path) & ~path.moving;
  for (SlotSet idle = away & ~(slots_.used | path.marked); idle != 0;) {
    const SlotSet slots = with_one_home(idle);
    slots_.place(slots, home_of(first_of(slots)));
    idle &= ~slots;
  }
  if ((away & path.slots) == 0 || path.wait != Wait::kNone || !path.connection->takes_markers()) return;
  if (context_.now < path.retry_at) return context_.due_by(path.retry_at);
  send_marker(path, Wait::kTrial, kTrialPatience);
}

void Mover::send_marker(Path& path, Wait wait, Duration patience) {
  path.wait = wait;
  path.marker = ++last_marker_;
  path.multiplexer_id = path.connection->state().multiplexer_id;
  path.marked |= slots_.used & path.slots;
  slots_.used &= ~path.slots;
  path.answered = false;
  path.awaited.clear();
  path.marked_at = context_.now;
  path.ask_at = context_.now + kAskingPeriod;
  path.give_up_at = context_.now + patience;

  Marker marker;
  marker.set_number(path.marker);
  for (const auto& addressees : slots_.addressees)
    marker.mutable_addressees()->Add(addressees.begin(), addressees.end());
  const std::string payload = marker.SerializeAsString();
  const mx::proto::Envelope envelope{
      .id = context_.next_id(), .message = payload, .type = mx::proto::message_type::kMarker};
  outbox_.send_only_on(*path.connection, Draft(envelope), kNever);
}

// A broker that leaves may have stopped routing, so the question takes another.
void Mover::ask_consumers(Path& path) {
  path.ask_at = context_.now + kAskingPeriod;
  Connection* const through = path.wait == Wait::kLeave ? home_of(first_of(path.slots)) : path.connection;
  if (through == nullptr || through->blocked()) return;
  Marker question;
  question.set_number(path.marker);
  question.set_multiplexer_id(path.multiplexer_id);
  const std::string payload = question.SerializeAsString();
  for (const Path::Consumer& consumer : path.awaited) {
    through->push_control({.id = next_question_++,
                           .to = consumer.id,
                           .message = payload,
                           .type = mx::proto::message_type::kMarker,
                           .report_delivery_error = true});
  }
}

void Mover::stop_awaiting(std::uint64_t consumer, Path& path) {
  std::erase_if(path.awaited, [&](const Path::Consumer& one) { return one.id == consumer; });
  if (path.answered && path.awaited.empty()) context_.due_by(context_.now);
}

void Mover::take_status(const Connection& connection, const mx::proto::Envelope& message) {
  MarkerStatus status;
  if (!parse_payload(message.message, status)) return;
  const auto path = std::ranges::find(slots_.paths, status.number(), &Path::marker);
  if (path == slots_.paths.end() || path->wait == Wait::kNone) return;
  std::vector<Path::Consumer>& awaited = path->awaited;
  const auto find = [&](std::uint64_t id) { return std::ranges::find(awaited, id, &Path::Consumer::id); };

  if (message.sender == connection.state().multiplexer_id) {
    if (std::exchange(path->answered, true)) return;
    const std::vector<Path::Consumer> early = std::exchange(awaited, {});
    for (const std::uint64_t id : status.consumers()) {
      if (std::ranges::count(early, id, &Path::Consumer::id) == 0) awaited.push_back({id});
    }
    if (path->wait == Wait::kLeave) path->give_up_at = context_.now + kLeavePatience;
    if (awaited.empty()) context_.due_by(context_.now);
  } else if (!path->answered) {
    // By another broker, a consumer's answer can be ahead of the list. Until that comes, these are the ones that
    // passed.
    if (status.passed() && awaited.size() < mx::proto::kMaxMarkerAddressees) awaited.push_back({message.sender});
  } else if (status.passed()) {
    stop_awaiting(message.sender, *path);
  } else if (const auto consumer = find(message.sender); consumer != awaited.end() && path->wait == Wait::kLeave) {
    if (std::exchange(consumer->consumed, status.consumed()) == status.consumed()) return;
    path->give_up_at = context_.now + kLeavePatience;
    context_.progress_at = context_.held_back_at = context_.now;
  }
}

// Such a consumer is not on the broker that the keys go to.
bool Mover::take_report(const MessageView& report) {
  if (report.references < first_question_ || report.references >= next_question_) return false;
  DeliveryError error;
  if (!parse_payload(report.payload, error)) return true;
  for (Path& path : slots_.paths) {
    if (path.wait != Wait::kNone && path.answered) stop_awaiting(error.failed_to(), path);
  }
  return true;
}

void Mover::take_marker(Connection& connection, const mx::proto::Envelope& message) {
  Marker marker;
  if (message.sender == 0 || !parse_payload(message.message, marker)) return;
  const bool is_question = message.to != 0;
  const bool passed = !is_question || std::ranges::none_of(brokers_.connections(), [&](const Connection& one) {
    return one.phase() <= Connection::Phase::kBroken && one.state().multiplexer_id == marker.multiplexer_id();
  });
  MarkerStatus status;
  status.set_number(marker.number());
  passed ? status.set_passed(true) : status.set_consumed(backlog_.consumed());
  const std::string payload = status.SerializeAsString();
  // The way that a marker came may have stopped routing, or be holding this client back.
  for (Connection& way : brokers_.connections()) {
    const bool suits = &way == &connection ? way.live() : !is_question && Brokers::takes_new_traffic(way);
    if (!suits || (is_question && way.blocked())) continue;
    way.push_control({.to = message.sender,
                      .references = message.id,
                      .message = payload,
                      .type = mx::proto::message_type::kMarkerStatus});
  }
}

}  // namespace multiplexer::core
