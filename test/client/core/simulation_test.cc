// Whole systems under seeded faults: real shards and real cores, on one thread and a fake clock.
#include <map>
#include <random>
#include <set>

#include "test/client/core/support.h"

namespace core_test {
namespace {

constexpr std::size_t kBrokers = 2;

// Every payload begins with a number that is used once, which is also its token if it has one.
class System {
 public:
  explicit System(std::uint64_t seed) : random_(seed), site_(kRules, kBrokers, 1 + seed % 2) {
    site_.seed = seed;
    site_.transfer_size = [this](std::size_t most) { return below(3) == 0 ? 1 + below(most) : most; };
    for (int count = 0; count < 2; ++count) {
      consumers_.push_back(&confirming(site_.join(kConsumer)));
      backends_.push_back(&echoing(site_.join(kBackend)));
      Peer& client = site_.join(kClient);
      client->set_delivery(
          kRecord,
          Delivery{
              .batch = below(2) == 0, .max_records = 1 + below(20), .confirm = true, .retry_after = 1, .timeout = -1});
      if (below(2) == 0)
        client->set_delivery(kEvent, Delivery{.batch = true, .max_delay = 0.01F * static_cast<float>(below(2))});
      clients_.push_back(&client);
    }
    for (Peer* peer : everybody()) peer->events_a_poll = 1 + below(100);
  }

  void work() {
    Peer& client = *clients_[below(clients_.size())];
    const std::size_t what = below(4);
    for (std::size_t left = 1 + below(what == 0 ? 60 : 6); left > 0; --left) {
      std::string payload = std::to_string(++last_number_) + ' ';
      payload.resize(payload.size() + (below(40) == 0 ? below(100'000) : below(100)), '.');
      if (what == 0) {
        const bool followed = below(4) == 0;
        events_[last_number_] = followed ? client->send(view_of(kEvent, payload), {.token = last_number_})
                                         : client->send_span(kEvent, payload);
        if (followed) tokens_.insert(last_number_);
      } else if (what == 1) {
        client->send(view_of(kRecord, payload), {.token = *records_.insert(last_number_).first});
      } else if (what == 2) {
        client->query(view_of(kRequest, payload), {.timeout = 5, .token = *queries_.insert(last_number_).first});
      } else {
        client->flush(*tokens_.insert(last_number_).first, 1);
      }
    }
    site_.advance(std::chrono::milliseconds(below(3) == 0 ? below(300) : below(3)));
  }

  void crash_something() {
    const std::size_t broker = below(kBrokers);
    const std::size_t what = below(6);
    if (!site_.is_up(broker)) return site_.start(broker);
    if (what == 0) site_.kill(broker);
    if (what == 1) site_.stop(broker);
    if (what == 2) site_.set_frozen(broker, below(2) == 0);
    if (what == 3) everybody()[below(everybody().size())]->cut_links();
    if (what >= 4) (*consumers_[below(consumers_.size())])->set_paused(what == 4);
  }

  // As an operator would, with one broker at a time.
  void restart_politely() {
    const std::size_t broker = below(kBrokers);
    site_.stop(broker);
    for (int round = 0; site_.is_up(broker); ++round) {
      ASSERT_LT(round, 2000) << "a broker does not end";
      work();
    }
    site_.start(broker);
  }

  void lift_faults_and_end() {
    for (Peer* consumer : consumers_) (*consumer)->set_paused(false);
    for (int round = 0; round < 2; ++round) {
      for (std::size_t broker = 0; broker < kBrokers; ++broker) {
        site_.is_up(broker) ? site_.set_frozen(broker, false) : site_.start(broker);
      }
      site_.advance(round == 0 ? 6s : 16s);
    }
    for (Peer* peer : everybody()) {
      EXPECT_EQ((*peer)->connections_count(), kBrokers);
      (*peer)->shutdown();
    }
    site_.settle();
    for (Peer* peer : everybody()) {
      EXPECT_TRUE((*peer)->ended());
      for (const auto& wire : peer->wires) EXPECT_TRUE(wire->closed);
    }
  }

  void check(bool lossless) const {
    std::map<std::uint64_t, std::vector<Event::Kind>> ends;
    std::set<std::uint64_t> dropped_ids;
    for (const Peer* client : clients_) {
      for (const Peer::Record& record : client->records) {
        if (record.token != 0) ends[record.token].push_back(record.kind);
        if (record.kind == Event::DROPPED) dropped_ids.insert(record.id);
        EXPECT_TRUE(record.kind != Event::REPLIED || std::stoull(record.text) == record.token) << "another's reply";
      }
    }
    std::map<std::uint64_t, std::size_t> handled;
    for (const Peer* peer : everybody()) {
      if (std::ranges::count(clients_, peer) != 0) continue;
      for (const std::string& payload : peer->payloads()) {
        if (!payload.empty() && std::isdigit(payload[0]) != 0) ++handled[std::stoull(payload)];
      }
    }
    for (const std::uint64_t token : tokens_) EXPECT_THAT(ends[token], SizeIs(1)) << "token " << token;
    for (const std::uint64_t record : records_) {
      EXPECT_THAT(ends[record], ElementsAre(Event::WRITTEN)) << "record " << record;
      EXPECT_GE(handled[record], 1U) << "record " << record;
    }
    for (const std::uint64_t query : queries_) {
      EXPECT_THAT(ends[query], SizeIs(1)) << "query " << query;
      EXPECT_LE(handled[query], 2U) << "query " << query;
      EXPECT_TRUE(!lossless || ends[query] == std::vector{Event::REPLIED}) << "query " << query;
    }
    for (const auto& [number, id] : events_) {
      EXPECT_LE(handled[number] + dropped_ids.count(id), 1U) << "event " << number;
      EXPECT_TRUE(!lossless || handled[number] == 1) << "event " << number;
    }
  }

  std::size_t below(std::size_t limit) { return random_() % limit; }

 private:
  std::vector<Peer*> everybody() const {
    std::vector<Peer*> peers = clients_;
    peers.insert(peers.end(), backends_.begin(), backends_.end());
    peers.insert(peers.end(), consumers_.begin(), consumers_.end());
    return peers;
  }

  std::mt19937_64 random_;
  Site site_;
  std::vector<Peer*> clients_, backends_, consumers_;
  std::uint64_t last_number_ = 0;
  std::map<std::uint64_t, std::uint64_t> events_;  // their ids
  std::set<std::uint64_t> records_, queries_, tokens_;
};

void run_seeds(bool lossless, void (System::*fault)(), std::size_t one_in) {
  for_each_seed(20, [&](std::uint64_t seed) {
    System system(seed);
    for (int round = 0; round < 100; ++round) system.below(one_in) == 0 ? (system.*fault)() : system.work();
    system.lift_faults_and_end();
    system.check(lossless);
  });
}

TEST(Simulation, UnderAnyFaultsEachTokenEndsOnceNoEventComesTwiceAndEveryRecordIsConfirmed) {
  run_seeds(false, &System::crash_something, 4);
}

TEST(Simulation, RestartingBrokersInTurnLosesNoEventAndFailsNoQuery) { run_seeds(true, &System::restart_politely, 25); }

}  // namespace
}  // namespace core_test
