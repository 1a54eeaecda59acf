// The queries in flight. Each moves one way through three stages: it is asked; when that fails, however it does, all
// brokers are searched for a backend; then that backend is asked.
#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <unordered_map>
#include <vector>

#include "client/core/outbox.h"

namespace multiplexer::core {

// How one query is to be asked. It points to what the caller has.
struct Asking {
  Duration timeout = kDefaultTimeout;  // of each stage
  const LanePtr* lane = nullptr;
  const ConnectionWrapper* preferred = nullptr;
  Token token = 0;
  bool at_most_once = false;
};

// The ids of ended queries, so that a late reply is not taken for an event. Queries count their ids up, so a lowest id
// for each second stands for them all.
class EndedQueries {
 public:
  void add(std::uint64_t first_id, Time now, Duration memory);
  bool has(std::uint64_t id, Time now) const;
  void clear() { seconds_ = {}, count_ = 0; }

 private:
  struct Second {
    Time start;
    Time until;
    std::uint64_t lowest_id;
    std::size_t count;
  };

  Fifo<Second> seconds_;
  std::size_t count_ = 0;
};

class Queries {
 public:
  Queries(Context& context, Brokers& brokers, Ledger& ledger, Outbox& outbox)
      : context_(context), brokers_(brokers), ledger_(ledger), outbox_(outbox) {}

  // Throws std::length_error when any attempt could pass MAX_MESSAGE_SIZE.
  void start(Draft request, const Asking& asking);
  // Leaves a reply to a query that has ended to the program, like any other message.
  void pass_late_replies() { passes_late_replies_ = true; }
  // True when the message references a query, one that has ended included.
  bool take_answer(const MessageView& message, const InputBlockPtr& block);
  void connection_up(Connection& connection);
  void connection_lost(const Connection& connection);
  void check_time();
  void end_all(Event::Kind outcome);

  bool any_open() const { return !queries_.empty(); }
  bool use(const Connection& connection) const;
  void forget_ended() { ended_.clear(); }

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
    explicit Query(std::pmr::memory_resource* memory) : body(memory), searches(memory) {}
    bool pinned() const { return lane != nullptr && lane->pinned(); }

    std::pmr::string body;
    std::uint32_t type = 0;
    std::uint64_t sender = 0;
    std::uint64_t to = 0;
    bool at_most_once = false;
    Duration timeout{};
    LanePtr lane;
    Token token = 0;

    Stage stage = Stage::kRequest;
    Time stage_start;
    Time deadline;
    Attempt first;
    Attempt repeat;
    std::pmr::vector<Search> searches;
    std::pmr::list<Query>::iterator position;
    std::size_t heap_position = 0;
  };

  std::uint64_t next_id(Query& query);
  void begin_stage(Query& query, Stage stage);
  void send_attempt(Query& query, Attempt& attempt, const mx::proto::Envelope& subject, const LanePtr* lane,
                    const ConnectionWrapper* preferred);
  void search(Query& query);
  void search_on(Query& query, Connection& connection);
  void take_for_attempt(Query& query, Attempt& attempt, const MessageView& message, const InputBlockPtr& block);
  void take_for_search(Query& query, Search& search, const MessageView& message);
  void fail_if_nobody_has_it(Query& query);
  void on_timeout(Query& query);
  Notice& end(Query& query, Event::Kind outcome);

  Context& context_;
  Brokers& brokers_;
  Ledger& ledger_;
  Outbox& outbox_;
  std::pmr::list<Query> queries_{&context_.memory};
  std::pmr::unordered_map<std::uint64_t, Query*> by_id_{&context_.memory};
  Deadlines<Query> deadlines_;
  const std::uint64_t first_id_ = context_.random();
  std::uint64_t next_id_ = first_id_;
  EndedQueries ended_;
  bool passes_late_replies_ = false;
};

}  // namespace multiplexer::core
