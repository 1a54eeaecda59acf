// The query's state machine.
#include "client/core/queries.h"

#include <algorithm>

#include "proto/reserved.h"

namespace multiplexer::core {
namespace {

bool went_through(const TicketPtr& ticket, const Connection& connection) {
  return ticket != nullptr && ticket->connection == connection.wrapper();
}

// Only mxd says whether another rule of the type found somebody, and a backend that refuses knows only of itself.
bool proves_nobody_has_it(const MessageView& report, bool is_addressed) {
  const Connection* const through = Access::live(*report.connection);
  DeliveryError error;
  return is_addressed ||
         (through != nullptr && through->clock().known() && report.sender == report.connection->multiplexer_id() &&
          parse_payload(report.payload, error) && !error.reached_others());
}

}  // namespace

void EndedQueries::add(std::uint64_t first_id, Time now, Duration memory) {
  if (seconds_.empty() || now - seconds_.back().start >= std::chrono::seconds(1))
    seconds_.push(Second{now, now, first_id, 0});
  Second& second = seconds_.back();
  second.until = std::max(second.until, after(now, memory));
  second.lowest_id = std::min(second.lowest_id, first_id);
  ++second.count;
  ++count_;
  while (seconds_.front().until <= now || count_ - seconds_.front().count >= REMEMBERED_QUERIES) {
    count_ -= seconds_.take().count;
  }
}

bool EndedQueries::has(std::uint64_t id, Time now) const {
  for (std::size_t index = seconds_.size(); index-- > 0;) {
    if (seconds_[index].lowest_id <= id && now < seconds_[index].until) return true;
  }
  return false;
}

void Queries::start(Draft request, const Asking& asking) {
  request.complete(0, context_.instance_id);
  check_message_size(request.size() + Draft::kAttemptBytes + StampFields::kMostBytes);
  if (asking.lane != nullptr && Access::closed(**asking.lane)) {
    context_.tell(Event::NOT_CONNECTED, asking.token);
    return;
  }
  Query& query = queries_.emplace_back(&context_.memory);
  query.position = std::prev(queries_.end());
  query.body.resize(request.size());
  request.write(query.body.data());
  query.type = request.fields().type;
  query.sender = request.fields().sender;
  query.to = request.fields().to;
  query.at_most_once = asking.at_most_once;
  query.timeout = asking.timeout;
  if (asking.lane != nullptr) query.lane = *asking.lane;
  query.token = asking.token;

  context_.read_clock();
  begin_stage(query, Stage::kRequest);
  const Connection* preferred = asking.preferred != nullptr ? Access::live(*asking.preferred) : nullptr;
  const bool prefers = preferred != nullptr && Brokers::takes_new_traffic(*preferred);
  send_attempt(query, query.first, request.fields(), asking.lane, prefers ? asking.preferred : nullptr);
}

std::uint64_t Queries::next_id(Query& query) {
  by_id_[next_id_] = &query;
  return next_id_++;
}

void Queries::begin_stage(Query& query, Stage stage) {
  query.stage = stage;
  query.stage_start = context_.now;
  // An addressed query has one timeout for all its stages.
  if (stage == Stage::kRequest || query.to == 0) query.deadline = after(context_.now, query.timeout);
  deadlines_.set(query, query.deadline);
  context_.due_by(query.deadline);
}

void Queries::send_attempt(Query& query, Attempt& attempt, const mx::proto::Envelope& subject, const LanePtr* lane,
                           const ConnectionWrapper* preferred) {
  constexpr Duration kLongestKept = std::chrono::hours(1);
  const bool is_first = &attempt == &query.first;
  attempt.id = next_id(query);
  attempt.ticket = ledger_.open_ticket();
  attempt.ticket->stage_deadline = query.deadline;
  attempt.ticket->check = StampFields::check_of(attempt.id, query.sender);
  const Duration stages_left = std::min(query.timeout, kLongestKept) * (is_first && query.to == 0 ? 3 : 1);
  const auto keep = std::chrono::ceil<std::chrono::milliseconds>(query.at_most_once ? Duration() : stages_left);
  const StampFields stamp{.query = is_first ? 0 : query.first.id, .keep_ms = static_cast<std::uint32_t>(keep.count())};
  Draft draft = Draft::attempt(query.body, query.type, attempt.id, subject.to);
  draft.complete(0, 0);
  const Sending sending{.timeout = time_left(context_.now, query.deadline),
                        .lane = lane,
                        .preferred = preferred,
                        .origin = Origin::kLibrary,
                        .ticket = &attempt.ticket,
                        .attempt = &stamp};
  draft.write(outbox_.claim(draft.size(), sending, subject));
  outbox_.commit(draft.size(), sending);
}

void Queries::search(Query& query) {
  begin_stage(query, Stage::kSearch);
  for (Connection& connection : brokers_.connections()) {
    if (connection.live() && !connection.state().left) search_on(query, connection);
  }
}

void Queries::search_on(Query& query, Connection& connection) {
  if (query.pinned() && Access::held(*query.lane) != connection.wrapper()) return;
  mx::proto::Envelope request;
  context_.parser.read(query.body, request);
  // Each copy has its own id. A backend would answer only the first of equal ones, perhaps through a broker that dies.
  mx::proto::Envelope envelope{.id = next_id(query), .workflow = request.workflow};
  std::string payload;
  if (request.to != 0) {
    envelope.type = mx::proto::message_type::kPing;
    envelope.to = request.to;
    envelope.report_delivery_error = true;
  } else {
    BackendForPacketSearch wanted;
    wanted.set_packet_type(request.type);
    payload = wanted.SerializeAsString();
    envelope.type = mx::proto::message_type::kSearch;
    envelope.message = payload;
    envelope.has_key = request.has_key;
    envelope.key = request.key;
  }
  query.searches.push_back({envelope.id, connection.wrapper()});
  outbox_.send_only_on(connection, Draft(envelope), query.deadline);
}

bool Queries::take_answer(const MessageView& message, const InputBlockPtr& block) {
  if (message.references < first_id_ || message.references >= next_id_) return false;
  const auto found = by_id_.find(message.references);
  if (found == by_id_.end()) {
    const bool is_reply = message.type > mx::proto::message_type::kLastReserved &&
                          message.type != mx::proto::message_type::kRequestReceived;
    return !(is_reply && passes_late_replies_) && ended_.has(message.references, context_.now);
  }
  Query& query = *found->second;
  if (message.references == query.first.id) {
    take_for_attempt(query, query.first, message, block);
  } else if (message.references == query.repeat.id) {
    take_for_attempt(query, query.repeat, message, block);
  } else {
    const auto is_answered = [&](const Search& search) { return search.id == message.references; };
    take_for_search(query, *std::find_if(query.searches.begin(), query.searches.end(), is_answered), message);
  }
  return true;
}

void Queries::take_for_attempt(Query& query, Attempt& attempt, const MessageView& message, const InputBlockPtr& block) {
  if (message.type == mx::proto::message_type::kRequestReceived) {
    Notice& notice = context_.tell(Event::RECEIVED, query.token);
    notice.message = message;
    notice.block = block;
  } else if (message.type == mx::proto::message_type::kDeliveryError) {
    if (query.at_most_once && query.stage == Stage::kRequest && !proves_nobody_has_it(message, query.to != 0)) return;
    attempt.refused = true;
    if (query.stage == Stage::kRequest) return search(query);
    fail_if_nobody_has_it(query);
  } else {
    if (query.lane != nullptr && !query.pinned()) Access::bind(*query.lane, *message.connection);
    Notice& notice = end(query, Event::REPLIED);
    notice.message = message;
    notice.block = block;
  }
}

void Queries::take_for_search(Query& query, Search& search, const MessageView& message) {
  if (query.stage != Stage::kSearch) return;
  if (message.type == mx::proto::message_type::kDeliveryError) {
    search.open = false;
    search.reported = true;
    fail_if_nobody_has_it(query);
  } else if (message.type == mx::proto::message_type::kPing) {
    begin_stage(query, Stage::kRepeat);
    send_attempt(query, query.repeat, {.to = query.to != 0 ? query.to : message.sender},
                 query.pinned() ? &query.lane : nullptr, message.connection);
  }
}

// While a backend may hold the request, the stage is waited out for its reply.
void Queries::fail_if_nobody_has_it(Query& query) {
  const auto& searches = query.searches;
  const bool found_nobody =
      std::none_of(searches.begin(), searches.end(), [](const Search& one) { return one.open; }) &&
      std::any_of(searches.begin(), searches.end(), [](const Search& one) { return one.reported; });
  if (query.first.refused && (query.stage == Stage::kSearch ? found_nobody : query.repeat.refused)) {
    end(query, Event::FAILED);
  }
}

void Queries::on_timeout(Query& query) {
  const Attempt& attempt = query.stage == Stage::kRepeat ? query.repeat : query.first;
  Connection* used = Access::live(attempt.ticket->connection);
  if (query.stage == Stage::kRequest && used != nullptr && query.timeout > Duration::zero()) {
    // Other queries need not each wait out a timeout to learn that this broker may be frozen.
    if (used->heard_at() <= query.stage_start) brokers_.set_suspect(*used, true);
    if (query.to == 0 && !query.at_most_once) return search(query);
  }
  const bool connected = used != nullptr || !brokers_.chosen().empty() || brokers_.any_with_room() != nullptr;
  end(query, connected ? Event::TIMED_OUT : Event::NOT_CONNECTED);
}

void Queries::connection_up(Connection& connection) {
  for (Query& query : queries_) {
    if (query.stage == Stage::kSearch) search_on(query, connection);
  }
}

void Queries::connection_lost(const Connection& connection) {
  for (auto next = queries_.begin(); next != queries_.end();) {
    Query& query = *next++;
    if (query.pinned() && Access::held(*query.lane) == connection.wrapper()) {
      end(query, Event::NOT_CONNECTED);
    } else if (query.stage == Stage::kRequest) {
      // The reply of a backend that has the request may still come by another way.
      const bool may_repeat = !query.at_most_once || query.first.ticket->state == Ticket::kLost;
      if (went_through(query.first.ticket, connection) && may_repeat) search(query);
    } else if (query.stage == Stage::kSearch) {
      for (Search& one : query.searches) one.open = one.open && one.connection != connection.wrapper();
      fail_if_nobody_has_it(query);
    }
  }
}

bool Queries::use(const Connection& connection) const {
  return std::any_of(queries_.begin(), queries_.end(), [&](const Query& query) {
    const auto is_open_there = [&](const Search& one) { return one.open && one.connection == connection.wrapper(); };
    return (!query.first.refused && went_through(query.first.ticket, connection)) ||
           went_through(query.repeat.ticket, connection) ||
           (query.stage == Stage::kSearch && std::any_of(query.searches.begin(), query.searches.end(), is_open_there));
  });
}

void Queries::end_all(Event::Kind outcome) {
  while (!queries_.empty()) end(queries_.front(), outcome);
}

Notice& Queries::end(Query& query, Event::Kind outcome) {
  const Duration memory = std::max(query.timeout, kDefaultTimeout);
  ended_.add(query.first.id, context_.now, memory == kForever ? kForever : 2 * memory);
  by_id_.erase(query.first.id);
  if (query.repeat.id != 0) by_id_.erase(query.repeat.id);
  for (const Search& one : query.searches) by_id_.erase(one.id);
  deadlines_.set(query, kNever);
  Notice& notice = context_.tell(outcome, query.token);
  notice.count = query.repeat.id != 0 ? 2 : 1;
  queries_.erase(query.position);
  return notice;
}

void Queries::check_time() {
  for (const Time now = context_.now; Query* query = deadlines_.take_due(now);) on_timeout(*query);
  context_.due_by(deadlines_.earliest());
}

}  // namespace multiplexer::core
