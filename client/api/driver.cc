// What the two drivers do alike.
#include "client/api/driver.h"

#include <algorithm>

#include "proto/reserved.h"

namespace multiplexer::detail {
namespace {

struct Change final : Follower {
  explicit Change(BasicClient::AcknowledgedCallback callback) : acknowledged(std::move(callback)) {}

  void take(Driver& driver, core::Notice& notice) override {
    auto callback = std::exchange(acknowledged, nullptr);
    if (notice.kind == Event::ACKNOWLEDGED) return driver.note_acknowledged(std::move(callback));
    if (callback) driver.defer("", [unused = std::move(callback)] {});
  }

  BasicClient::AcknowledgedCallback acknowledged;
};

}  // namespace

void Ticket::take(Driver& driver, core::Notice& notice) {
  state = notice.kind == Event::WRITTEN ? kWritten : notice.kind == Event::GIVEN_UP ? kLost : kOverdue;
  connection = std::move(notice.connection);
  if (!done) return;
  driver.defer(
      "a send's callback",
      [call = std::exchange(done, nullptr), written = state == kWritten] { call(written ? 1 : 0); }, true);
}

void QueryEnd::take(Driver& driver, core::Notice& notice) {
  if (notice.kind == Event::RECEIVED) {
    if (received == nullptr) return;
    return driver.defer(
        "a query's `received`", [call = received, backend = notice.message.sender] { (*call)(backend); }, true);
  }
  outcome = notice.kind;
  attempts = static_cast<unsigned int>(notice.count);
  reply = notice.message;
  block = std::move(notice.block);
}

ThreadedClient::Result QueryEnd::result() const {
  switch (outcome.value_or(Event::SHUT_DOWN)) {
    case Event::REPLIED: {
      ThreadedClient::Result replied{ThreadedClient::REPLIED, {}, attempts};
      fill_incoming(replied.reply, reply);
      return replied;
    }
    case Event::TIMED_OUT:
      return {ThreadedClient::TIMED_OUT, {}, attempts};
    case Event::FAILED:
      return {ThreadedClient::FAILED, {}, attempts};
    case Event::NOT_CONNECTED:
      return {ThreadedClient::NOT_CONNECTED, {}, attempts};
    default:
      return {ThreadedClient::SHUT_DOWN, {}, attempts};
  }
}

Driver::Driver(std::uint32_t peer_type, const ClientOptions& options)
    : network_(options),
      core_(clock_, network_, peer_type, options, core::random_seed()),
      busy_poll_(core::duration_of(options.busy_poll)) {}

void Driver::check_open() const {
  if (core_.stopping()) throw NotConnected("the client was shut down");
}

core::Token Driver::follow(FollowerPtr follower) {
  if (free_tokens_.empty()) {
    free_tokens_.push_back(followers_.size());
    followers_.emplace_back();
  }
  const core::Token token = free_tokens_.back();
  free_tokens_.pop_back();
  followers_[token] = std::move(follower);
  return token;
}

FollowerPtr Driver::unfollow(core::Token token) {
  free_tokens_.push_back(token);
  return std::move(followers_[token]);
}

core::Token Driver::follow_change(BasicClient::AcknowledgedCallback acknowledged) {
  return follow(std::make_shared<Change>(std::move(acknowledged)));
}

void Driver::defer(const char* what, std::function<void()> run, bool is_report) {
  if (is_report) ++reports_due_;
  callbacks_.calls.push(Callbacks::Call{what, std::move(run), arrivals_before_, is_report ? &reports_due_ : nullptr});
}

void Driver::defer_query_callback(std::function<void()> run) {
  ++query_callbacks_due_;
  callbacks_.calls.push(Callbacks::Call{"a query's callback", std::move(run), arrivals_before_, &query_callbacks_due_});
}

void Driver::submit_with_care(const core::Draft& draft, core::Sending& sending, const FollowerPtr& follower,
                              bool room) {
  if (follower != nullptr) sending.token = follow(follower);
  if (!room) return core_.drop_for_want_of_room(draft, sending.token);
  try {
    core_.send(draft, sending);
  } catch (...) {
    unfollow(sending.token);
    throw;
  }
}

void Driver::start_query(const core::Draft& request, core::Asking asking, FollowerPtr follower) {
  asking.token = follow(std::move(follower));
  try {
    core_.query(request, asking);
  } catch (...) {
    unfollow(asking.token);
    throw;
  }
}

void Driver::forsake(const Follower& follower) {
  for (FollowerPtr& each : followers_) {
    if (each.get() == &follower) each = std::make_shared<Ticket>();
  }
}

bool Driver::lacked_connection(const Ticket& ticket, core::Time deadline) const {
  return (ticket.state == Ticket::kLost && core_.now() < deadline) || !core_.brokers().any_takes_new_traffic();
}

void Driver::turn_core(std::span<const core::Readiness> ready) {
  core_.turn(ready);
  const core::Time now = core_.now();
  poller().note_time(now);
  if (now < summary_at_) return;
  summary_at_ = core::kNever;
  defer("the log handler", [this, now] { lines_.report(now); });
}

void Driver::take_notices() {
  for (core::Fifo<core::Drop>& drops = core_.drops(); !drops.empty(); drops.pop()) {
    const core::Drop& drop = drops.front();
    const auto topic = static_cast<unsigned>(drop.reason);
    if (lines_due_.empty() || lines_due_.back().topic != topic) {
      lines_due_.push(Line{LogLevel::kWarning, topic, describe_drop(drop.id, drop.type, drop.reason), 0});
    }
    ++lines_due_.back().count;
    if (observers_.drop == nullptr) continue;
    ++reports_due_;
    callbacks_.drops.push(drop);
  }
  for (core::Fifo<core::Notice>& notices = core_.notices(); !notices.empty(); notices.pop()) take(notices.front());
  if (summary_at_ == core::kNever && (lines_.active() || !lines_due_.empty())) {
    summary_at_ = clock_.now() + std::chrono::seconds(1);
  }
}

void Driver::take(core::Notice& notice) {
  arrivals_before_ = notice.arrivals_before;
  if (notice.kind == Event::LOG) {
    lines_due_.push(Line{notice.level, notice.topic, std::move(notice.text), notice.count});
  } else if (notice.kind == Event::LOST && observers_.loss != nullptr) {
    defer("the loss observer", [call = observers_.loss, loss = notice.loss] { (*call)(*loss); });
  } else if (notice.kind == Event::SNAPSHOT_COMPLETE && observers_.snapshot != nullptr) {
    defer("the snapshot observer", [call = observers_.snapshot] { (*call)(); });
  } else if (notice.kind == Event::REFUSED && observers_.refusal != nullptr) {
    defer("the refusal observer", [call = observers_.refusal, reason = notice.text] { (*call)(reason); });
  } else if ((notice.kind == Event::CONNECTED || notice.kind == Event::DISCONNECTED) &&
             observers_.connection != nullptr) {
    defer("the connection observer", [call = observers_.connection, connection = notice.connection,
                                      up = notice.kind == Event::CONNECTED] { (*call)(connection, up); });
  } else if ((notice.kind == Event::SILENT || notice.kind == Event::SPEAKING) && observers_.silence != nullptr) {
    defer("the silence observer", [call = observers_.silence, connection = notice.connection,
                                   silent = notice.kind == Event::SILENT] { (*call)(connection, silent); });
  }
  if (notice.token == 0) return;
  (notice.kind == Event::RECEIVED ? followers_[notice.token] : unfollow(notice.token))->take(*this, notice);
}

void Driver::write_lines(core::Fifo<Line>& lines) {
  for (; !lines.empty(); lines.pop()) {
    Line& line = lines.front();
    if (line.topic == core::kNoTopic) {
      log_line(line.level, line.text);
      continue;
    }
    for (; line.count > 0; --line.count) lines_.note(line.topic, line.level, [&] { return line.text; });
  }
}

void Driver::run_callbacks(Callbacks& callbacks, const std::shared_ptr<BasicClient::DropObserver>& observer,
                           std::uint64_t arrivals_handled) {
  for (std::size_t budget = callbacks.drops.size() + callbacks.calls.size(); budget > 0; --budget) {
    if (!callbacks.drops.empty()) {
      const core::Drop drop = callbacks.drops.take();
      if (const auto kept = observer) call_guarded(lines_, "the drop observer", [&] { (*kept)(drop.id, drop.reason); });
      --reports_due_;
    } else if (!callbacks.calls.empty() && callbacks.calls.front().arrivals_before <= arrivals_handled) {
      const Callbacks::Call call = callbacks.calls.take();
      call_guarded(lines_, call.what, call.run);
      if (call.counted_in != nullptr) --*call.counted_in;
    } else {
      return;
    }
  }
}

void Driver::discard(const MessageView& message, const char* why) {
  lines_.note(core::kUnwantedTopic, LogLevel::kWarning, [&] { return core::describe_discard(message, why); });
}

void Driver::confirm(std::uint64_t producer, std::uint64_t number, Confirmed outcome) {
  Locked(*this, Pace::kShared)->confirm(producer, number, outcome);
}

bool Driver::answer_probe(const MessageView& message, const std::function<bool()>* policy) {
  using mx::proto::message_type::kPing;
  if (message.type != kPing && message.type != mx::proto::message_type::kSearch) return false;
  bool answers = message.type == kPing && message.references == 0;
  if (message.type != kPing && policy != nullptr)
    call_guarded(lines_, "the search policy", [&] { answers = (*policy)(); });
  if (answers && message.sender != 0)
    Locked(*this, Pace::kShared)->send_own(core::answer_to(message, message.payload, kPing));
  return true;
}

bool Driver::finish_own_work() {
  Locked(*this)->release();
  const Locked core = look();
  const auto is_held_back = [](const core::Connection& connection) {
    return connection.blocked() && !connection.idle();
  };
  return !core->queries().any_open() && core->held_for_a_connection() == 0 && !core->holds_for_a_move() &&
         core->unconfirmed().records() == 0 && std::ranges::none_of(core->brokers().connections(), is_held_back) &&
         reports_due_ == 0 && query_callbacks_due_ == 0;
}

void Driver::shutdown(float timeout) {
  if (orphaned()) return poller().descriptors().close_all();
  const auto alive = shared_from_this();  // a callback may destroy the client meanwhile
  stop(core::duration_of(timeout));
}

void Driver::abandon() noexcept {
  if (orphaned()) {
    // Never freed: the parent's threads may have been changing it, and its destructors would act on their sockets.
    new std::shared_ptr<Driver>(shared_from_this());
    return poller().descriptors().close_all();
  }
  note_abandoned();
  call_guarded(lines_, "a handler of the shared io_context", [this] { shutdown(CLOSE_FLUSH_SECONDS); });
  if (look()->closed()) network_.await_resolver();
}

core::Duration with_room_grace(float timeout) {
  const core::Duration wait = core::duration_of(timeout);
  return wait == core::kForever ? wait : wait + core::duration_of(ROOM_GRACE_SECONDS);
}

}  // namespace multiplexer::detail
