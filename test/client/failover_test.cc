// Brokers and peers that die, freeze, drain and restart under load.
#include <csignal>
#include <random>
#include <set>

#include "test/client/servers.h"

namespace sdk_test {
namespace {

// Queries without a pause, from SyncClients and from a ThreadedClient, and fails the test for any that is not answered.
class QueryLoad {
 public:
  QueryLoad(const Cluster& cluster, float timeout) {
    for (const bool threaded : {false, true, true}) {
      threads_.emplace_back([&cluster, this, threaded, timeout](const std::stop_token& stop) {
        AnyClient client(threaded, kClient);
        client.connect_all(cluster);
        for (const std::size_t slot = connected_++; !stop.stop_requested(); ++answered_[slot]) {
          const std::string payload = std::to_string(client->random64());
          ASSERT_NO_THROW(ASSERT_EQ(client.query(make(kRequest, payload), timeout).third->message(), payload));
        }
      });
    }
    await_more();
  }

  void await_more() const {
    for (const auto& answered : answered_) {
      const std::size_t goal = answered + 100;
      EXPECT_TRUE(eventually([&] { return answered >= goal || ::testing::Test::HasFailure(); }));
    }
  }

 private:
  std::atomic<std::size_t> connected_ = 0;
  std::array<std::atomic<std::size_t>, 3> answered_{};
  std::vector<std::jthread> threads_;
};

class Failover : public ::testing::Test {
 protected:
  Failover() {
    plain.connect();
    pool.connect();
  }

  Cluster cluster{kRules, 2};
  PlainServer plain{cluster.addresses(), kBackend};
  PoolServer pool{cluster.addresses(), kBackend};
};

TEST_F(Failover, KillingOneOfTwoBrokersFailsNoQuery) {
  const Serving serving(plain);
  const QueryLoad load(cluster, kPatience);
  cluster.kill(0);
  load.await_more();
  cluster.start(0);
  ASSERT_TRUE(cluster.wait_for_peers(kBackend, 2));
  ASSERT_TRUE(cluster.wait_for_peers(kClient, 3));
  cluster.kill(1);
  load.await_more();
}

TEST_F(Failover, FreezingOneOfTwoBrokersFailsNoQuery) {
  const Serving serving(plain);
  const QueryLoad load(cluster, 2);
  cluster.freeze(0);
  load.await_more();
  cluster.thaw(0);
  load.await_more();
}

TEST_F(Failover, DrainingBackendsFailsNoQuery) {
  Serving first(plain);
  Serving second(pool);
  FakePeer staying(cluster, kBackend);
  staying.echo(kRequest, kReply);
  const QueryLoad load(cluster, kPatience);
  plain.asked_to_leave = true;
  first.finish();
  load.await_more();
  pool.asked_to_leave = true;
  second.finish();
  load.await_more();
  EXPECT_GT(plain.handled, 0U);
  EXPECT_GT(pool.handled, 0U);
  EXPECT_EQ(plain.dropped_while_closing() + pool.dropped_while_closing(), 0U);
}

TEST_F(Failover, RestartingTwoBrokersInTurnLosesNoEventAndFailsNoQuery) {
  const Serving serving(plain);
  FakePeer consumer(cluster, kConsumer);
  std::atomic<std::size_t> sent = 0;
  std::vector<std::jthread> producers;
  for (const int kind : {0, 1, 2}) {
    producers.emplace_back([&, kind](const std::stop_token& stop) {
      AnyClient producer(kind != 0, kClient);
      if (kind == 2) producer->set_delivery(kEvent, {.batch = true, .max_delay = 0.002F, .timeout = kPatience});
      producer.connect_all(cluster);
      while (!stop.stop_requested()) {
        for (int count = 0; count < 5; ++count) producer.post(make(kEvent, std::to_string(sent++)));
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      EXPECT_TRUE(producer.flush_all());
      EXPECT_EQ(producer->dropped(), 0U);
    });
  }
  const QueryLoad load(cluster, kPatience);
  ASSERT_TRUE(cluster.wait_for_peers(kClient, 6));
  // Each restart follows the last at once, while the peers are still on their way back.
  for (const std::size_t broker : {0, 1, 0, 1}) cluster.restart(broker);
  load.await_more();
  producers.clear();

  std::vector<std::string> came = payloads_of(consumer.wait_for(sent)), expected = numbered(sent);
  std::sort(came.begin(), came.end());
  std::sort(expected.begin(), expected.end());
  EXPECT_TRUE(came == expected);
  EXPECT_EQ(count_logged("lost the connection"), 0U);
}

FOR_BOTH_CLIENTS(Rejoining);

TEST_P(Rejoining, ABrokerThatJustCameBackIsUsedOnlyWhenNoOtherIsLive) {
  Cluster cluster(kRules, 2);
  AnyClient producer(GetParam(), kClient, {.rejoin_delay = 1000});
  producer.connect_all(cluster);
  cluster.kill(0);
  cluster.start(0);
  producer.await(producer.welcomes, 3);
  FakePeer rejoined({cluster.address(0)}, kConsumer), steady({cluster.address(1)}, kConsumer);
  for (const std::string& payload : numbered(10)) producer.post(make(kEvent, payload));
  EXPECT_EQ(payloads_of(steady.wait_for(10)), numbered(10));
  cluster.kill(1);
  ASSERT_TRUE(producer.until([&] { return producer->connections_count() == 1; }));
  producer.post(make(kEvent, "after"));
  EXPECT_THAT(payloads_of(rejoined.wait_for(1)), ElementsAre("after"));
}

TEST_P(Rejoining, WhatIsSentWhileTheOnlyBrokerRestartsWaitsForIt) {
  Cluster cluster(kRules);
  FakePeer consumer(cluster, kConsumer);
  AnyClient producer(GetParam(), kClient);
  producer.connect_all(cluster);
  cluster.process().signal(SIGTERM);
  ASSERT_TRUE(producer.until([&] { return producer->connections_count() == 0; }));
  for (const std::string& payload : numbered(10)) producer.post(make(kEvent, payload));
  EXPECT_EQ(cluster.process().wait(), 0);
  cluster.start(0);
  EXPECT_TRUE(producer.flush_all());
  EXPECT_EQ(payloads_of(consumer.wait_for(10)), numbered(10));
}

TEST(Chaos, EveryConfirmedRecordIsProcessedThoughConsumersAndBrokersAreKilledAtRandom) {
  const unsigned seed = std::random_device()();
  SCOPED_TRACE("seed " + std::to_string(seed));
  std::mt19937 random(seed);
  Cluster cluster(kRules, 2);
  std::set<std::string> processed;
  std::optional<Process> consumers[2];
  const auto kill_consumer = [&](std::optional<Process>& consumer) {
    consumer->kill();
    std::istringstream lines(consumer->log());
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("got ")) processed.insert(line.substr(4));
    }
  };
  for (auto& consumer : consumers) consumer.emplace(peer_command("consumer", cluster));

  AnyClient producer(true, kClient);
  producer->set_delivery(kEvent,
                         {.batch = true, .max_records = 50, .confirm = true, .retry_after = 0.3F, .timeout = -1});
  producer.connect_all(cluster);
  std::size_t sent = 0;
  std::jthread sending([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (int count = 0; count < 10; ++count) producer.post(make(kEvent, std::to_string(sent++)));
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
  for (int round = 0; round < 16; ++round) {
    producer.ends.await(producer.ends.size() + 1 + random() % 500);
    const std::size_t victim = random() % 2;
    if (random() % 2 == 0) {
      kill_consumer(consumers[victim]);
      consumers[victim].emplace(peer_command("consumer", cluster));
    } else {
      cluster.kill(victim);
      cluster.start(victim);
    }
  }
  sending = {};
  EXPECT_TRUE(producer.flush_all());
  for (auto& consumer : consumers) kill_consumer(consumer);
  EXPECT_EQ(producer->dropped(), 0U);
  EXPECT_GT(producer->sent_again(), 0U);
  EXPECT_EQ(processed.size(), sent);
}

}  // namespace
}  // namespace sdk_test
