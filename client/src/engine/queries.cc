// The query's state machine. Under the engine's lock.
#include "client/src/engine/queries.h"

#include <algorithm>

#include "client/src/engine/engine.h"
#include "proto/reserved.h"

namespace multiplexer::detail {
namespace {

constexpr Duration kShortestMemory = duration_of(DEFAULT_TIMEOUT);

bool is_pinned(const QueryRequest& request) { return request.lane != nullptr && request.lane->pinned(); }

bool went_through(const TicketPtr& ticket, const Connection& connection) {
  return ticket != nullptr && ticket->connection == connection.wrapper();
}

}  // namespace

QueryRequest::QueryRequest(Draft draft, std::uint64_t sender, float stage_timeout, LanePtr through,
                           ConnectionWrapper connection, ReceivedCallback on_received)
    : type(draft.fields().type),
      to(draft.fields().to),
      workflow(draft.fields().workflow),
      timeout(duration_of(stage_timeout)),
      lane(std::move(through)),
      preferred(std::move(connection)),
      received(share(std::move(on_received))) {
  if (draft.fields().has_key) key = draft.fields().key;
  draft.complete(0, sender);
  check_message_size(draft.size() + Draft::kAttemptBytes);
  body.resize(draft.size());
  draft.write(body.data());
}

Queries::Query::Query(Queries& owner, QueryRequest&& asked)
    : request(std::move(asked)), timer(owner.engine_.timers, [this, &owner] { owner.on_timeout(*this); }) {}

void Queries::start(QueryRequest&& request) {
  if (request.lane != nullptr && request.lane->closed()) return request.on_end({ThreadedClient::NOT_CONNECTED});
  engine_.batcher.seal_all();
  Query& query = queries_.emplace_back(*this, std::move(request));
  query.position = std::prev(queries_.end());
  begin_stage(query, Stage::kRequest);
  const Connection* preferred = Access::live(query.request.preferred);
  const bool prefers = preferred != nullptr && Brokers::takes_new_traffic(*preferred);
  send_attempt(query, query.first, query.request.to,
               {.lane = query.request.lane, .preferred = prefers ? &query.request.preferred : nullptr});
}

void Queries::begin_stage(Query& query, Stage stage) {
  query.stage = stage;
  query.stage_start = engine_.now();
  // An addressed query has one timeout for all its stages.
  if (stage == Stage::kRequest || query.request.to == 0) query.deadline = after(engine_.now(), query.request.timeout);
  query.timer.set(query.deadline);
}

void Queries::send_attempt(Query& query, Attempt& attempt, std::uint64_t to, const Sending& sending) {
  attempt.id = engine_.next_id();
  attempt.ticket = std::make_shared<Ticket>();
  by_id_[attempt.id] = &query;
  Draft draft = Draft::attempt(query.request.body, query.request.type, attempt.id, to);
  draft.complete(0, 0);
  engine_.outbox.send(
      draft,
      {.lane = sending.lane, .preferred = sending.preferred, .ticket = attempt.ticket, .origin = Origin::kLibrary},
      query.deadline);
}

void Queries::search(Query& query) {
  begin_stage(query, Stage::kSearch);
  for (Connection& connection : engine_.brokers.connections()) {
    if (connection.phase() == Connection::Phase::kLive && !connection.state().left) search_on(query, connection);
  }
}

void Queries::search_on(Query& query, Connection& connection) {
  const QueryRequest& request = query.request;
  if (is_pinned(request) && request.lane->connection() != connection.wrapper()) return;
  // Each copy has its own id. A backend would answer only the first of equal ones, perhaps through a broker that dies.
  mx::proto::Envelope envelope{.id = engine_.next_id(), .workflow = request.workflow};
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
    envelope.has_key = request.key.has_value();
    if (request.key) envelope.key = *request.key;
  }
  query.searches.push_back({envelope.id, connection.wrapper()});
  by_id_[envelope.id] = &query;
  engine_.outbox.send_only_on(connection, Draft(envelope), query.deadline);
}

bool Queries::take_answer(const MessageView& message) {
  const auto found = by_id_.find(message.references);
  if (found == by_id_.end()) {
    const bool is_reply = message.type > mx::proto::message_type::kLastReserved &&
                          message.type != mx::proto::message_type::kRequestReceived;
    if (is_reply && passes_late_replies_) return false;
    const auto finished = finished_until_.find(message.references);
    return finished != finished_until_.end() && engine_.now() < finished->second;
  }
  Query& query = *found->second;
  if (message.references == query.first.id) {
    take_for_attempt(query, query.first, message);
  } else if (message.references == query.repeat.id) {
    take_for_attempt(query, query.repeat, message);
  } else {
    const auto is_answered = [&](const Search& search) { return search.id == message.references; };
    take_for_search(query, *std::find_if(query.searches.begin(), query.searches.end(), is_answered), message);
  }
  return true;
}

void Queries::take_for_attempt(Query& query, Attempt& attempt, const MessageView& message) {
  if (message.type == mx::proto::message_type::kRequestReceived) {
    if (const auto& received = query.request.received) {
      engine_.defer("a query's `received`", [received, backend = message.sender] { (*received)(backend); });
    }
  } else if (message.type == mx::proto::message_type::kDeliveryError) {
    attempt.refused = true;
    if (query.stage == Stage::kRequest) return search(query);
    fail_if_nobody_has_it(query);
  } else {
    if (query.request.lane != nullptr && !is_pinned(query.request))
      Access::bind(*query.request.lane, *message.connection);
    QueryResult result{ThreadedClient::REPLIED};
    fill_incoming(result.reply, message);
    end(query, std::move(result));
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
    send_attempt(query, query.repeat, query.request.to != 0 ? query.request.to : message.sender,
                 {.lane = is_pinned(query.request) ? query.request.lane : nullptr, .preferred = message.connection});
  }
}

// While a backend may hold the request, the stage is waited out for its reply.
void Queries::fail_if_nobody_has_it(Query& query) {
  const std::vector<Search>& searches = query.searches;
  const bool found_nobody =
      std::none_of(searches.begin(), searches.end(), [](const Search& one) { return one.open; }) &&
      std::any_of(searches.begin(), searches.end(), [](const Search& one) { return one.reported; });
  if (query.first.refused && (query.stage == Stage::kSearch ? found_nobody : query.repeat.refused)) {
    end(query, {ThreadedClient::FAILED});
  }
}

void Queries::on_timeout(Query& query) {
  const Attempt& attempt = query.stage == Stage::kRepeat ? query.repeat : query.first;
  Connection* used = Access::live(attempt.ticket->connection);
  if (query.stage == Stage::kRequest && used != nullptr && query.request.timeout > Duration::zero()) {
    // Other queries need not each wait out a timeout to learn that this broker may be frozen.
    if (used->heard_at() <= query.stage_start) engine_.brokers.suspect(*used);
    if (query.request.to == 0) return search(query);
  }
  const bool connected = used != nullptr || engine_.brokers.any_chosen() || engine_.brokers.any_with_room() != nullptr;
  end(query, {connected ? ThreadedClient::TIMED_OUT : ThreadedClient::NOT_CONNECTED});
}

void Queries::connection_up(Connection& connection) {
  for (Query& query : queries_) {
    if (query.stage == Stage::kSearch) search_on(query, connection);
  }
}

void Queries::connection_lost(const Connection& connection) {
  for (auto next = queries_.begin(); next != queries_.end();) {
    Query& query = *next++;
    if (is_pinned(query.request) && query.request.lane->connection() == connection.wrapper()) {
      end(query, {ThreadedClient::NOT_CONNECTED});
    } else if (query.stage == Stage::kRequest) {
      if (went_through(query.first.ticket, connection)) search(query);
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

void Queries::end_all(ThreadedClient::Outcome outcome) {
  while (!queries_.empty()) end(queries_.front(), {outcome});
}

void Queries::end(Query& query, QueryResult&& result) {
  remember(query);
  // The program's callbacks may own anything, the client included, so they are let go of outside the engine.
  if (query.request.received != nullptr) engine_.defer("", [kept = std::move(query.request.received)] {});
  query.request.on_end(std::move(result));
  queries_.erase(query.position);
}

void Queries::remember(const Query& query) {
  const Duration memory = std::max(query.request.timeout, kShortestMemory);
  const Time until = after(after(engine_.now(), memory), memory);
  const std::size_t before = finished_ids_.size();
  const auto move_id = [&](std::uint64_t id) {
    by_id_.erase(id);
    finished_until_[id] = until;
    finished_ids_.push(id);
  };
  move_id(query.first.id);
  if (query.repeat.id != 0) move_id(query.repeat.id);
  for (const Search& one : query.searches) move_id(one.id);
  finished_.push(Finished{until, finished_ids_.size() - before});

  while (finished_.size() > REMEMBERED_QUERIES || finished_.front().until <= engine_.now()) {
    for (std::size_t ids = finished_.take().ids; ids > 0; --ids) finished_until_.erase(finished_ids_.take());
  }
}

void Queries::forget_finished() {
  finished_until_ = decltype(finished_until_)();
  finished_ids_ = {};
  finished_ = {};
}

}  // namespace multiplexer::detail
