// The queries in flight. Each moves one way through three stages: it is asked; when that fails, however it does, all
// brokers are searched for a backend; then that backend is asked. Under the engine's
// lock.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "client/src/engine/outbox.h"
#include "multiplexer/threaded_client.h"

namespace multiplexer::detail {

using QueryResult = ThreadedClient::Result;

// A request, serialized before the engine's lock is taken. Any thread.
struct QueryRequest {
  // Throws std::length_error when any attempt could pass MAX_MESSAGE_SIZE.
  QueryRequest(Draft draft, std::uint64_t sender, float stage_timeout, LanePtr through, ConnectionWrapper connection,
               ReceivedCallback on_received);

  std::string body;
  std::uint32_t type;
  std::uint64_t to;
  std::optional<std::string> key;
  std::string workflow;
  Duration timeout;

  LanePtr lane;
  ConnectionWrapper preferred;
  std::shared_ptr<ReceivedCallback> received;
  // Called once, inside the engine.
  std::function<void(QueryResult&&)> on_end;
};

class Queries {
 public:
  explicit Queries(Engine& engine) : engine_(engine) {}

  void start(QueryRequest&& request);
  // Leaves a reply to a query that has ended to the program, like any other message.
  void pass_late_replies() { passes_late_replies_ = true; }
  // True when the message references a query, one that has ended included.
  bool take_answer(const MessageView& message);
  void connection_up(Connection& connection);
  void connection_lost(const Connection& connection);
  void end_all(ThreadedClient::Outcome outcome);

  bool use(const Connection& connection) const;
  void forget_finished();

 private:
  enum class Stage { kRequest, kSearch, kRepeat };

  struct Attempt {
    std::uint64_t id = 0;
    TicketPtr ticket;
    bool refused = false;  // a delivery error said that nobody has it
  };

  struct Search {
    std::uint64_t id;
    ConnectionWrapper connection;
    bool open = true;
    bool reported = false;
  };

  struct Query {
    Query(Queries& owner, QueryRequest&& asked);

    QueryRequest request;
    Stage stage = Stage::kRequest;
    Time stage_start;
    Time deadline;
    Attempt first;
    Attempt repeat;
    std::vector<Search> searches;
    Timer timer;
    std::list<Query>::iterator position;
  };

  struct Finished {
    Time until;
    std::size_t ids;
  };

  void begin_stage(Query& query, Stage stage);
  void send_attempt(Query& query, Attempt& attempt, std::uint64_t to, const Sending& sending);
  void search(Query& query);
  void search_on(Query& query, Connection& connection);
  void take_for_attempt(Query& query, Attempt& attempt, const MessageView& message);
  void take_for_search(Query& query, Search& search, const MessageView& message);
  void fail_if_nobody_has_it(Query& query);
  void on_timeout(Query& query);
  void end(Query& query, QueryResult&& result);
  void remember(const Query& query);

  Engine& engine_;
  std::list<Query> queries_;
  std::unordered_map<std::uint64_t, Query*> by_id_;

  // The ids of ended queries, so that a late reply is not taken for an event.
  std::unordered_map<std::uint64_t, Time> finished_until_;
  Fifo<std::uint64_t> finished_ids_;
  Fifo<Finished> finished_;
  bool passes_late_replies_ = false;
};

}  // namespace multiplexer::detail
