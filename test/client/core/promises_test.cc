// The promises of docs/delivery.md, each with a checker, in whole systems under seeded faults: two or three brokers and
// real cores on one thread, on fake clocks that are far apart. For every fifth seed the peers move to shared memory.
#include <map>
#include <set>

#include "test/client/core/support.h"
#include "test/sim/dice.h"

namespace core_test {
namespace {

using mx::rig::Instant;
using std::chrono::milliseconds;

enum class Faults { kPlannedRestarts, kFreezes, kConsumersLinks, kAll };

// Every payload begins with a number that is used once, which is also a query's token.
class Market {
 public:
  Market(std::uint64_t seed, Faults faults)
      : dice_(seed), faults_(faults), brokers_(2 + seed % 3 / 2), site_(kRules, brokers_, 1 + seed % 2, seed % 5 == 0) {
    site_.seed = seed;
    site_.transfer_size = [this](std::size_t most) { return dice_.one_in(4) ? 1 + dice_.below(most) : most; };
    for (int count = 0; count < 2; ++count) {
      Peer& listener =
          *listeners_.emplace_back(&site_.join(kListener, {.shared_memory = count == 0 || seed % 10 == 0}));
      listener.events_a_poll = 1 + dice_.below(100);
      listener.time_a_message = std::chrono::microseconds(dice_.one_of({0, 50, 500}));
      listener.on_event = [this, &listener](const Event& event) {
        if (event.kind != Event::MESSAGE || event.message.type != kFill) return;
        Fill& fill = fills_.at(std::stoull(std::string(event.message.payload)));
        if (fill.processed_by.insert(&listener).second) fill.last_processed_at = site_.now();
        listener->confirm(event.message);
      };
      Peer& producer = *producers_.emplace_back(&site_.join(kClient));
      producer->set_delivery(kFill,
                             Delivery{.batch = dice_.one_in(2), .confirm = true, .retry_after = 1, .timeout = 6});
      producer.on_event = [this](const Event& event) { check_end_of_fill(event); };
      if (dice_.one_in(2)) {
        producer->set_delivery(
            dice_.one_of({kQuote, kTrade}),
            Delivery{.batch = true, .max_records = 1 + dice_.below(30), .max_delay = dice_.one_of({0.0F, 0.01F})});
      }
      add_backend();
    }
    EXPECT_EQ(site_.broker(0).rings.peers(), seed % 10 == 0 ? 6U : site_.offers_rings ? 5U : 0U);
  }

  void run() {
    for (int round = 0; round < 60 && !::testing::Test::HasFailure(); ++round) dice_.one_in(10) ? disturb() : work();
    if (faults_ == Faults::kAll) last_break_ = site_.now();
    for (std::size_t broker = 0; broker < brokers_; ++broker) site_.is_up(broker) ? thaw(broker) : site_.start(broker);
    for (int round = 0; round < 2; ++round) {
      site_.advance(6s);
      for (std::size_t broker = 0; broker < brokers_; ++broker) {
        if (!site_.is_up(broker)) site_.start(broker);
      }
    }
    if (faults_ == Faults::kPlannedRestarts) check_that_load_returns();
    for (const Peer* listener : listeners_) check_events(*listener);
    check_queries();
    for (const auto& [number, fill] : fills_) {
      EXPECT_TRUE(fill.ended) << "fill " << number;
      // A listener can fall further behind than the fill's 6 s, less the time that a confirmation may gather.
      EXPECT_TRUE(!fill.given_up || faults_ == Faults::kAll || fill.last_processed_at > fill.sent_at + 5900ms)
          << "fill " << number << " was given up";
    }
  }

 private:
  struct Sent {
    std::string subject;  // empty for a copy
    std::uint32_t type;
    std::uint64_t id;
    Instant time;
  };
  struct Fill {
    Instant sent_at;
    std::vector<const Peer*> connected;  // to every broker, when it was sent
    std::set<const Peer*> processed_by;
    Instant last_processed_at;
    bool ended = false;
    bool given_up = false;
  };
  struct Query {
    Instant asked_at;
    mx::rig::Duration timeout;
    bool at_most_once;
    std::vector<std::tuple<const Peer*, Instant, bool>> runs;  // and whether of the first attempt
  };

  // It answers at once, and is then busy for a while. Under overload it also asks the backends a question of its own.
  void add_backend() {
    Peer& backend = *backends_.emplace_back(&site_.join(kBackend));
    backend->set_answers_searches(true);
    backend.events_a_poll = 1;
    backend.time_a_message = milliseconds(faults_ == Faults::kAll ? dice_.one_of({0, 20, 150}) : 0);
    backend.on_event = [this, &backend](const Event& event) {
      if (event.kind != Event::MESSAGE || event.message.type != kRequest) return;
      queries_.at(std::stoull(std::string(event.message.payload)))
          .runs.emplace_back(&backend, site_.now(), event.message.id == event.message.query_id);
      backend->reply(event.message, event.message.payload, kReply);
      if (faults_ == Faults::kAll && dice_.one_in(4)) ask(backend);
    };
  }

  void ask(Peer& asker) {
    const int timeout_ms = faults_ == Faults::kPlannedRestarts ? 5000 : dice_.one_of({250, 500, 2000});
    const Query& query = queries_[++last_number_] = {site_.now(), milliseconds(timeout_ms), dice_.one_in(3), {}};
    const std::string key = std::to_string(dice_.below(8));
    asker->query(
        view_of(kRequest, std::to_string(last_number_),
                dice_.one_in(2) ? std::optional<std::string_view>(key) : std::nullopt),
        {.timeout = static_cast<float>(timeout_ms) / 1000, .token = last_number_, .at_most_once = query.at_most_once});
  }

  // Key 8 stands for none, and key 9 for a copy through every broker.
  void send(std::size_t producer, std::size_t key_number) {
    const std::uint32_t type = dice_.one_of({kQuote, kQuote, kTrade});
    const std::string key = std::to_string(key_number);
    std::string payload = std::to_string(++last_number_) + ' ';
    payload.resize(payload.size() + (dice_.one_in(200) ? dice_.below(50'000) : dice_.below(100)), '.');
    Peer& peer = *producers_[producer];
    const std::string subject = std::to_string(producer) + '/' + (key_number == 8 ? std::to_string(type) : key);
    const std::uint64_t id = key_number == 9   ? peer->send(view_of(type, payload), {.all = true})
                             : key_number == 8 ? peer->send_span(type, payload)
                                               : peer->send_span(type, payload, key);
    events_[last_number_] = {key_number == 9 ? "" : subject, type, id, site_.now()};
  }

  void send_fill(Peer& producer) {
    Fill& fill = fills_[++last_number_] = {.sent_at = site_.now()};
    const auto is_cut = [](const auto& wire) { return wire->socket == nullptr || wire->socket->output_ended; };
    for (Peer* listener : listeners_) {
      if ((*listener)->connections_count() == brokers_ && std::ranges::none_of(listener->wires, is_cut))
        fill.connected.push_back(listener);
    }
    producer->send(view_of(kFill, std::to_string(last_number_), std::to_string(dice_.below(8))),
                   {.token = last_number_});
  }

  // A listener that lacked a connection at some time since the send may not have been chosen.
  void check_end_of_fill(const Event& event) {
    const auto found = fills_.find(event.token);
    if (found == fills_.end()) return;
    Fill& fill = found->second;
    fill.ended = true;
    fill.given_up = event.kind != Event::WRITTEN;
    if (fill.given_up) return;
    ASSERT_THAT(fill.processed_by, ::testing::Not(IsEmpty()));
    if (last_break_ >= fill.sent_at) return;
    for (const Peer* listener : fill.connected) {
      ASSERT_TRUE(fill.processed_by.contains(listener)) << "fill " << event.token << " was confirmed without one";
    }
  }

  void work() {
    const std::size_t producer = dice_.below(producers_.size());
    if (dice_.one_in(6)) {
      for (std::size_t left = 1 + dice_.below(10); left > 0; --left) send_fill(*producers_[producer]);
    } else if (dice_.one_in(4)) {
      for (std::size_t left = 1 + dice_.below(6); left > 0; --left) ask(*producers_[producer]);
    } else {
      for (std::size_t left = 1 + dice_.below(dice_.one_in(30) ? 3000 : 30); left > 0; --left)
        send(producer, dice_.below(10));
    }
    site_.advance(milliseconds(dice_.below(dice_.one_in(3) ? 400 : 4)));
  }

  void disturb() {
    const std::size_t broker = dice_.below(brokers_);
    Peer& listener = *listeners_[dice_.below(listeners_.size())];
    const Instant break_before = std::exchange(last_break_, site_.now());
    if (faults_ == Faults::kFreezes) last_break_ = break_before;
    if (faults_ == Faults::kPlannedRestarts) return restart_politely(broker);
    if (faults_ == Faults::kFreezes) return freeze_and_thaw(broker);
    if (faults_ == Faults::kConsumersLinks) return listener.cut_link_to(broker);
    if (!site_.is_up(broker)) return site_.start(broker);
    const std::size_t what = dice_.below(8);
    if (what <= 1 || what == 4) {
      first_break_ = std::min(first_break_, site_.now());
    } else {
      last_break_ = break_before;
    }
    if (what == 0) site_.kill(broker);
    if (what == 1) site_.stop(broker);
    if (what == 2 || what == 3) site_.set_frozen(broker, what == 2);
    if (what == 4) dice_.one_of({&producers_, &backends_, &listeners_})->at(dice_.below(2))->cut_link_to(broker);
    if (what == 5) dice_.one_of({&backends_, &listeners_})->at(dice_.below(2))->freeze(milliseconds(dice_.below(3000)));
    if (what >= 6) freeze_and_thaw(broker);
  }

  // As an operator would: the next when the peers are back.
  void restart_politely(std::size_t broker) {
    site_.stop(broker);
    for (int round = 0; site_.is_up(broker); ++round) {
      ASSERT_LT(round, 2000) << "a broker does not end";
      work();
    }
    site_.start(broker);
    last_break_ = site_.now();
    const auto is_back = [&](Peer* peer) { return (*peer)->connections_count() == brokers_; };
    while (!std::ranges::all_of(listeners_, is_back) || !std::ranges::all_of(backends_, is_back) ||
           !std::ranges::all_of(producers_, is_back)) {
      work();
    }
  }

  void thaw(std::size_t broker) { site_.set_frozen(broker, false); }

  void freeze_and_thaw(std::size_t broker) {
    site_.set_frozen(broker, true);
    for (const Instant end = site_.now() + milliseconds(dice_.below(2000)); site_.now() < end;) work();
    if (faults_ == Faults::kFreezes && dice_.one_in(2)) check_that_it_is_left(broker);
    if (site_.is_up(broker)) thaw(broker);
    if (faults_ == Faults::kFreezes) site_.advance(milliseconds(300));
  }

  void check_that_it_is_left(std::size_t broker) {
    site_.advance(1s);
    const std::uint64_t first = last_number_ + 1;
    for (std::size_t key = 0; key < 20; ++key) send(key / 10, key % 10);
    const auto has_all = [&](const Peer* listener) {
      return std::ranges::count_if(listener->records, [&](const Peer::Record& record) {
               return record.kind == Event::MESSAGE && std::stoull(record.text) >= first;
             }) == 20;
    };
    bool came = false;
    for (int round = 0; round < 20 && !(came = std::ranges::all_of(listeners_, has_all)); ++round) site_.advance(250ms);
    EXPECT_TRUE(came) << "new events still go into frozen broker " << broker;
    for (const Peer* producer : producers_) {
      EXPECT_EQ(producer->all(Event::SILENT).size(), producer->all(Event::SPEAKING).size() + 1) << "nobody was told";
    }
  }

  void check_that_load_returns() {
    const auto send_many_keys = [&] {
      for (std::size_t key = 10; key < 110; ++key) send(key % 2, key);
      site_.advance(200ms);
    };
    std::vector<std::uint64_t> before;
    for (std::size_t broker = 0; broker < brokers_; ++broker) before.push_back(received_by(site_, broker));
    send_many_keys();
    for (std::size_t broker = 0; broker < brokers_; ++broker)
      EXPECT_GE(received_by(site_, broker) - before[broker], 5U) << "no load on broker " << broker;
  }

  void check_events(const Peer& listener) const {
    std::set<std::uint64_t> came;
    std::map<std::string, std::uint64_t> newest;
    for (const std::string& payload : listener.payloads()) {
      if (payload.empty() || std::isdigit(payload[0]) == 0) continue;
      const std::uint64_t number = std::stoull(payload);
      if (fills_.contains(number)) continue;
      ASSERT_TRUE(came.insert(number).second) << "event " << number << " came twice";
      const std::string& subject = events_.at(number).subject;
      if (subject.empty()) continue;
      ASSERT_GT(number, newest[subject]) << "an event of " << subject << " came behind a later one";
      newest[subject] = number;
    }
    const std::vector<LossNotice> losses = losses_of(listener);
    std::uint64_t missing = 0;
    for (const auto& [number, sent] : events_) {
      if (came.contains(number) || faults_ == Faults::kAll) continue;
      ++missing;
      ASSERT_NE(faults_, Faults::kPlannedRestarts) << "event " << number << " was lost";
      if (faults_ == Faults::kFreezes) {
        ASSERT_GT(newest[sent.subject], number) << "an event was lost that nothing had overtaken";
      } else {
        ASSERT_TRUE(is_told(number, losses)) << "no notice covers event " << number;
      }
    }
    std::uint64_t told = 0;
    for (const LossNotice& loss : losses) told += loss.dropped();
    EXPECT_TRUE(faults_ != Faults::kFreezes || told == missing) << told << " were told of, and " << missing << " lost";
    EXPECT_TRUE(faults_ != Faults::kPlannedRestarts || (losses.empty() && listener.all(Event::SILENT).empty()));
  }

  // A gap's times are of what would have arrived, and so an event that was waiting was sent before them.
  bool is_told(std::uint64_t number, const std::vector<LossNotice>& losses) const {
    const Sent& sent = events_.at(number);
    return std::ranges::any_of(losses, [&](const LossNotice& loss) {
      const auto sent_us = static_cast<std::uint64_t>(sent.time.time_since_epoch() / 1us);
      return loss.until_us() >= sent_us && loss.since_us() <= sent_us + 10'000'000;
    });
  }

  void check_queries() const {
    std::map<std::uint64_t, Peer::Record> ends;
    for (const auto* peers : {&producers_, &backends_}) {
      for (const Peer* peer : *peers) {
        for (const Peer::Record& record : peer->records) {
          ASSERT_TRUE(record.token == 0 || ends.emplace(record.token, record).second) << "a query ended twice";
        }
      }
    }
    for (const auto& [number, query] : queries_) {
      SCOPED_TRACE("query " + std::to_string(number));
      ASSERT_TRUE(ends.contains(number));
      const Peer::Record& end = ends.at(number);
      ASSERT_TRUE(end.kind != Event::REPLIED || std::stoull(end.text) == number) << "another's reply";
      ASSERT_TRUE(end.kind == Event::REPLIED || faults_ != Faults::kPlannedRestarts) << "it failed";
      ASSERT_LE(query.runs.size(), query.at_most_once ? 1 : end.count) << "it ran too often";
      ASSERT_TRUE(query.runs.size() < 2 || std::get<0>(query.runs[0]) != std::get<0>(query.runs[1]))
          << "one backend ran it twice";
      for (const auto& [backend, time, is_first] : query.runs) {
        // A peer that is busy or frozen while it reconnects reads its broker's clock late: that is its round trip.
        const milliseconds slack = time < first_break_ ? 5ms : 6s;
        ASSERT_LE(time, (is_first ? query.asked_at : end.time) + query.timeout + slack) << "a handler started too late";
        ASSERT_TRUE(end.kind != Event::TIMED_OUT || time <= end.time + slack) << "a handler started after the end";
      }
    }
  }

  mx::sim::Dice dice_;
  const Faults faults_;
  const std::size_t brokers_;
  Site site_;
  std::vector<Peer*> producers_, listeners_, backends_;
  Instant first_break_ = Instant::max();  // of a connection; the last counts a broker's start too
  Instant last_break_;
  std::uint64_t last_number_ = 0;
  std::map<std::uint64_t, Sent> events_;
  std::map<std::uint64_t, Query> queries_;
  std::map<std::uint64_t, Fill> fills_;
};

void run_markets(Faults faults) {
  for_each_seed(40, [&](std::uint64_t seed) { Market(seed, faults).run(); });
}

// The only broker is killed or stopped while nothing is in flight. Its producer comes back at once, and the consumers
// at any time within 3.5 s.
void restart_the_only_broker(std::uint64_t seed) {
  mx::sim::Dice dice(seed);
  Site site(kRules, 1, 1 + seed % 3, seed % 5 == 0);
  site.seed = seed;
  Peer& producer = site.join(kClient);
  if (dice.one_in(2)) producer->set_delivery(kFill, Delivery{.batch = true});
  const std::vector<Peer*> consumers{&site.join(kListener), &site.join(kListener), &site.join(kConsumer),
                                     &site.join(kConsumer)};
  std::vector<std::string> sent;
  const auto send_for = [&](milliseconds time) {
    for (const Instant end = site.now() + time; site.now() < end;) {
      for (std::size_t left = dice.below(dice.one_in(20) ? 1000 : 10); left > 0; --left) {
        sent.push_back(std::to_string(sent.size()));
        for (const std::uint32_t type : {kFill, kEvent}) producer->send_span(type, sent.back());
      }
      site.advance(milliseconds(1 + dice.below(100)));
      const auto is_back = [](Peer* peer) { return (*peer)->connections_count() == 1; };
      if (!is_back(&producer) || !is_back(consumers[0])) continue;
      ASSERT_EQ(consumers[0]->all(Event::MESSAGE).size(), sent.size()) << "one that is back has to wait";
    }
  };
  send_for(1100ms);
  dice.one_in(2) ? site.kill(0) : site.stop(0);
  ASSERT_TRUE(site.advance_until([&] { return !site.is_up(0); }, 1s));
  send_for(milliseconds(dice.below(2000)));
  site.start(0);
  producer->connect("127.0.0.1", Site::port_of(0));
  for (Peer* consumer : consumers) consumer->freeze(milliseconds(dice.below(3400)));
  send_for(4s);
  for (const std::size_t listener : {0, 1}) ASSERT_EQ(consumers[listener]->payloads(), sent);
  std::vector<std::string> once = consumers[2]->payloads();
  std::ranges::copy(consumers[3]->payloads(), std::back_inserter(once));
  std::ranges::sort(once);
  std::ranges::sort(sent);
  ASSERT_EQ(once, sent);
}

TEST(Promises, ConsumersThatAreBackInTimeGetAllThatWasSentToARestartedBroker) {
  for_each_seed(20, restart_the_only_broker);
}
// Owners are killed and come back under their identities, with new ids, beside brokers that do the same.
void restart_owners(std::uint64_t seed) {
  mx::sim::Dice dice(seed);
  Site site(kRules, 2, 1 + seed % 2);
  site.seed = seed;
  Peer& producer = site.join(kClient);
  std::vector<Peer*> owners(3 + dice.below(3));
  std::map<std::string, std::size_t> owner_of;
  std::optional<std::size_t> away;
  std::size_t handled = 0;
  const auto start = [&](std::size_t index) {
    owners[index] = &site.join(kConsumer, {.identity = "owner-" + std::to_string(index)});
    owners[index]->on_event = [&, index](const Event& event) {
      if (event.kind != Event::MESSAGE) return;
      ++handled;
      const std::size_t usual = owner_of.try_emplace(std::string(*event.message.key), index).first->second;
      ASSERT_TRUE(usual == index || usual == away) << "key " << *event.message.key << " has another owner";
    };
  };
  const auto send_each_key = [&] {
    handled = 0;
    for (const std::string& key : numbered(50)) producer->send_span(kOwned, key, key);
    site.advance(100ms);
    EXPECT_EQ(handled, 50U);
  };
  for (std::size_t index = 0; index < owners.size(); ++index) start(index);
  for (int round = 0; round < 4; ++round) {
    send_each_key();
    (*owners[away.emplace(dice.below(owners.size()))])->shutdown(0);
    site.settle();
    send_each_key();
    start(*std::exchange(away, std::nullopt));
    const std::size_t broker = dice.below(2);
    site.kill(broker);
    site.start(broker);
    site.advance(4s);
  }
}

TEST(Promises, AnOwnerThatRestartsUnderItsIdentityGetsItsKeysBackAndNoOtherKeyMoves) {
  for_each_seed(20, restart_owners);
}
TEST(Promises, PlannedRestartsKeepOrderLoseNothingAndGiveTheLoadBack) { run_markets(Faults::kPlannedRestarts); }
TEST(Promises, AFrozenBrokerIsLeftAndOnlyWhatIsOvertakenIsLostAndTold) { run_markets(Faults::kFreezes); }
TEST(Promises, AConsumerHearsOfEveryGapThatABrokenLinkLeaves) { run_markets(Faults::kConsumersLinks); }
TEST(Promises, UnderAnyFaultsOrderHoldsNothingComesTwiceAndNoHandlerStartsLate) { run_markets(Faults::kAll); }

}  // namespace
}  // namespace core_test
