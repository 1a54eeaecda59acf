// Whole nodes in one process, with their threads, the embedded store and two real brokers.
#include "multiplexer/cluster/node.h"

#include <csignal>
#include <fstream>
#include <future>
#include <numeric>
#include <thread>

#include "multiplexer/cluster/etcd_lease_store.h"
#include "multiplexer/cluster/memory_lease_store.h"
#include "multiplexer/cluster/topic_router.h"
#include "multiplexer/testing/cluster.h"
#include "test/cluster/etcd_server.h"
#include "test/cluster/stepped.h"

namespace multiplexer::cluster {
namespace {

// Keeps what a node reports.
class Reports {
 public:
  Observer observer() {
    return {.on_error = [this](const std::string& line) {
      const std::lock_guard lock(mutex_);
      text_ += line + '\n';
    }};
  }
  bool get(const std::string& part) {
    return testing::eventually([&] {
      const std::lock_guard lock(mutex_);
      return text_.find(part) != std::string::npos;
    });
  }

 private:
  std::mutex mutex_;
  std::string text_;
};

class Node : public ::testing::Test {
 protected:
  static constexpr Topic kTopic{302, 301, 16};

  NodeOptions node_options() const {
    return {.service = "shop",
            .brokers = brokers.addresses(),
            .peer_type = 200,
            .forward_type = 300,
            .reply_type = 301,
            .cluster = {.lease_ttl = 60s,
                        .member_ttl = 60s,
                        .reconcile_interval = 100ms,
                        .max_in_flight_per_peer = 16,
                        .drain_timeout = 60s,
                        .workers = 2}};
  }

  ClusterNode& add_node() {
    NodeOptions options = node_options();
    options.observer = reports.observer();
    ClusterNode& node = members.emplace_back(options);
    routers.push_back(&node.add_group({.context = "orders",
                                       .partitions = kTopic.partitions,
                                       .handler =
                                           [this](const Command& command, const Claim&) {
                                             const std::lock_guard lock(mutex);
                                             ran[command.key].push_back(std::stoi(command.body));
                                             return command.trace;
                                           },
                                       .topic_type = kTopic.command_type}));
    node.start();
    return node;
  }

  bool is_balanced() {
    std::vector<NodeId> ids;
    for (const ClusterNode& node : members) ids.push_back(node.id());
    for (std::uint32_t partition = 0; partition < kTopic.partitions; ++partition) {
      for (const ClusterNode& node : members) {
        const auto owner = node.ownership("orders").routes()->owner(partition);
        if (!owner || owner->holder != rendezvous_owner(ids, partition)) return false;
      }
    }
    return true;
  }

  testing::Cluster brokers{R"(
      peer { type: 200 name: "NODE" when_full: WAIT }
      peer { type: 201 name: "PRODUCER" when_full: WAIT }
      type { type: 302 name: "COMMAND" to { peer: "NODE" whom: OWNER partitions: 16 } }
      type { type: 303 name: "FINE_COMMAND" to { peer: "NODE" whom: OWNER partitions: 1000 } })",
                           2};
  std::mutex mutex;
  std::map<std::string, std::vector<int>> ran;
  Reports reports;
  std::deque<ClusterNode> members;
  std::vector<PartitionedRouter*> routers;
};

struct Producer {
  Producer(const testing::Cluster& brokers, Topic names, const ClusterOptions& options = {})
      : client(201, [this](const IncomingMessage& message) { topic.on_message(*message.third); }),
        topic(client, names, options) {
    EXPECT_EQ(client.connect_all(brokers.addresses(), testing::kPatience), brokers.size());
  }
  ~Producer() { client.shutdown(); }

  ThreadedClient client;
  TopicRouter topic;
};

TEST_F(Node, CommandsReachTheirOwnerThroughTheBrokers) {
  const NodeId ids[] = {add_node().id(), add_node().id(), add_node().id()};
  ASSERT_TRUE(testing::eventually([&] { return is_balanced(); }));
  for (int number = 0; number < 60; ++number) {
    if (number == 30) brokers.kill(0);
    const std::string key = "key" + std::to_string(number);
    const CommandResult result = routers[number % 3]->execute({.key = key, .body = "1", .trace = "trace"});
    ASSERT_EQ(describe(result), "done") << key;
    EXPECT_EQ(result.body, "trace");
    EXPECT_EQ(result.node, rendezvous_owner(ids, partition_of(key, kTopic.partitions)));
    const std::lock_guard lock(mutex);
    EXPECT_EQ(ran[key].size(), 1u);
  }
}

TEST_F(Node, DrainUnderBurstsFarPastTheInFlightLimitFailsNothing) {
  for (int count = 0; count < 3; ++count) add_node();
  ASSERT_TRUE(testing::eventually([&] { return is_balanced(); }));
  auto drained = std::async(std::launch::async, [&] { return members[0].drain(); });
  std::atomic<int> done = 0;
  int sent = 0;
  do {
    for (const int last = sent + 500; sent < last; ++sent) {
      routers[1]->submit({.key = std::to_string(sent), .body = "1"},
                         [&](const CommandResult& result) { done += result.status == Status::kDone; });
    }
    EXPECT_TRUE(routers[1]->wait_until_idle(60s));
  } while (drained.wait_for(0s) != std::future_status::ready);
  EXPECT_TRUE(drained.get());
  EXPECT_EQ(done, sent);
  const std::lock_guard lock(mutex);
  for (const auto& [key, bodies] : ran) ASSERT_EQ(bodies.size(), 1u) << key;
}

TEST_F(Node, BrokerChannelTellsUnsentFromUnanswered) {
  ThreadedClient mute(200, [](const IncomingMessage&) {});
  ThreadedClient client(200);
  BrokerChannel channel(client, 300, {});
  const auto outcome = [&](NodeId peer, Duration timeout) {
    Awaited<ChannelReply> reply;
    EXPECT_TRUE(channel.forward(peer, "request", "", timeout, reply.sink()));
    return reply.get().outcome;
  };
  EXPECT_EQ(outcome(mute.instance_id(), 30s), ChannelReply::Outcome::kUnsent) << "with no connection";
  ASSERT_EQ(client.connect_all(brokers.addresses(), testing::kPatience), 2u);
  EXPECT_EQ(outcome(mute.instance_id(), 30s), ChannelReply::Outcome::kUnsent) << "to a peer that no broker has";
  ASSERT_EQ(mute.connect_all(brokers.addresses(), testing::kPatience), 2u);
  EXPECT_EQ(outcome(mute.instance_id(), 100ms), ChannelReply::Outcome::kNoReply);
  client.shutdown();
}

TEST_F(Node, TopicKeepsEachKeysOrderThroughAJoinAndADrain) {
  add_node();
  add_node();
  ASSERT_TRUE(testing::eventually([&] { return is_balanced(); }));
  std::atomic<int> done = 0;
  std::atomic<bool> changing = true;
  Producer producer(brokers, kTopic);
  int rounds = 0;
  std::thread sender([&] {
    for (; changing; ++rounds) {
      for (int key = 0; key < 20; ++key) {
        producer.topic.send({.key = std::to_string(key), .body = std::to_string(rounds)},
                            [&](const CommandResult& result) {
                              EXPECT_EQ(describe(result), "done");
                              ++done;
                            });
      }
      std::this_thread::sleep_for(10ms);
    }
  });
  EXPECT_TRUE(testing::eventually([&] { return done > 0; }));
  add_node();
  EXPECT_TRUE(testing::eventually([&] { return is_balanced(); }));
  EXPECT_TRUE(members[0].drain());
  changing = false;
  sender.join();

  ASSERT_TRUE(testing::eventually([&] { return done == rounds * 20; }));
  std::vector<int> expected(rounds);
  std::iota(expected.begin(), expected.end(), 0);
  const std::lock_guard lock(mutex);
  EXPECT_EQ(ran.size(), 20u);
  for (const auto& [key, bodies] : ran) EXPECT_EQ(bodies, expected) << "key " << key;
}

TEST_F(Node, TopicSenderHearsOfEveryFailure) {
  Producer producer(brokers, kTopic, {.max_queued_commands = 1});
  const auto send = [&](Deadline deadline) {
    Awaited<CommandResult> result;
    producer.topic.send({.key = "key", .deadline = deadline}, result.sink());
    return result;
  };
  EXPECT_EQ(describe(send({}).get()), "not run: owner unreachable");
  EXPECT_THROW(producer.topic.send({.key = std::string(257, 'k')}, [](const CommandResult&) { FAIL(); }),
               std::length_error);

  ThreadedClient mute(200, [](const IncomingMessage&) {});
  ASSERT_EQ(mute.connect_all(brokers.addresses(), testing::kPatience), 2u);
  EXPECT_EQ(describe(send(std::chrono::ceil<Deadline::duration>(std::chrono::system_clock::now())).get()),
            "may have run: no reply");
  const auto awaited = send(Deadline::max());
  EXPECT_EQ(send({}).get().reason, Reason::kOverloaded);
}

// A node with a store that it shares with nobody, as the default one of another process is.
class Loner {
 public:
  Loner(NodeOptions options, const std::string& service) {
    options.service = service;
    options.store = std::make_shared<MemoryLeaseStore>();
    options.observer = reports.observer();
    node.emplace(options).add_group({.context = "orders", .partitions = 4, .handler = [](auto&&...) { return ""; }});
  }

  std::size_t owned() const { return node->ownership("orders").owned().size(); }

  Reports reports;
  std::optional<ClusterNode> node;
};

TEST_F(Node, SecondStoreInMemoryIsRefusedUnlessItsServiceIsAnother) {
  Loner other(node_options(), "bank");
  other.node->start();
  // Tried again, since on a busy machine the objection may come after the start.
  EXPECT_TRUE(testing::eventually([&] {
    Loner first(node_options(), "shop");
    first.node->start();
    const std::string refusal = error_of([&] { Loner(node_options(), "shop").node->start(); });
    if (refusal.empty()) return false;
    EXPECT_HAS(refusal, std::to_string(first.node->id()) + ") also serves shop");
    EXPECT_TRUE(testing::eventually([&] { return first.owned() == 4 && other.owned() == 4; }));
    return true;
  }));
}

TEST_F(Node, StoreInMemoryGivesWayToANewcomerOnEtcd) {
  Loner loner(node_options(), "shop");
  loner.node->start();
  NodeOptions options = node_options();
  options.store = std::make_shared<EtcdLeaseStore>(EtcdOptions{{EtcdServer::vacant_endpoint()}});
  options.observer = reports.observer();
  ClusterNode shared(options);
  shared.start();
  EXPECT_TRUE(loner.reports.get(std::to_string(shared.id()) + ") also serves shop"));
  EXPECT_EQ(loner.owned(), 0u);
  EXPECT_EQ(shared.client().connections_count(), 2u);
}

TEST_F(Node, OfTwoStoresInMemoryThatMeetLaterOneStops) {
  std::deque<Loner> loners;
  for (const auto& address : brokers.addresses()) {
    NodeOptions options = node_options();
    options.brokers = {address};
    loners.emplace_back(options, "shop").node->start();
  }
  ASSERT_TRUE(testing::eventually([&] { return loners[0].owned() + loners[1].owned() == 8; }));
  loners[0].node->client().connect(brokers.address(1).first, brokers.address(1).second);
  ASSERT_TRUE(testing::eventually([&] { return loners[0].owned() + loners[1].owned() == 4; }));
  EXPECT_TRUE(loners[loners[0].owned() == 0 ? 0 : 1].reports.get("give all nodes the same EtcdLeaseStore"));
}

TEST_F(Node, GroupWithAnotherNumberOfPartitionsThanItsRuleIsRefused) {
  const GroupOptions group{
      .context = "fine", .partitions = 256, .handler = [](auto&&...) { return ""; }, .topic_type = 303};
  ClusterNode first(node_options());
  first.add_group(group);
  first.start();
  ClusterNode second(node_options());
  second.add_group(group);
  EXPECT_HAS(error_of([&] { second.start(); }),
             "has 256 partitions, but the brokers' rule for its topic, type 303, has 1000");
  EXPECT_TRUE(testing::eventually([&] { return first.ownership("fine").owned().size() == 256; }));
}

TEST_F(Node, CommandsThatAChangedRuleMisroutesAreRefusedLongBeforeTheirDeadline) {
  add_node();
  add_node();
  ASSERT_TRUE(testing::eventually([&] { return is_balanced(); }));
  std::ofstream(brokers.rules_file()) << R"(
      peer { type: 200 name: "NODE" when_full: WAIT }
      peer { type: 201 name: "PRODUCER" when_full: WAIT }
      type { type: 302 name: "COMMAND" to { peer: "NODE" whom: OWNER partitions: 1000 } })";
  for (std::size_t broker = 0; broker < brokers.size(); ++broker) {
    brokers.process(broker).signal(SIGHUP);
    ASSERT_TRUE(brokers.process(broker).wait_for_log("rules reloaded"));
  }
  std::atomic<int> ended = 0;
  std::atomic<int> refused = 0;
  Producer producer(brokers, kTopic);
  for (int key = 0; key < 64; ++key) {
    producer.topic.send({.key = std::to_string(key), .body = "1", .deadline = Deadline::max()},
                        [&](const CommandResult& result) {
                          refused += result.reason == Reason::kNotOwner ? 1 : 0;
                          ++ended;
                        });
  }
  EXPECT_TRUE(testing::eventually([&] { return ended == 64; }));
  EXPECT_GT(refused, 0);
  EXPECT_TRUE(reports.get("has 16 partitions, but the brokers' rule for its topic, type 302, has 1000"));
}

TEST_F(Node, MistakesInTheOptionsAreNamed) {
  NodeOptions options = node_options();
  options.reply_type = options.forward_type;
  EXPECT_HAS(error_of([&] { ClusterNode node(options); }), "two different message types");
  options = node_options();
  options.name = "my node";
  EXPECT_HAS(error_of([&] { ClusterNode node(options); }), "node name \"my node\"");
  options = node_options();
  options.peer_type = 999;
  ClusterNode node(options);
  EXPECT_HAS(error_of([&] { node.add_group({.context = "orders"}); }), "needs a handler");
  EXPECT_HAS(error_of([&] { node.add_group({.context = "orders", .topic_type = 300}); }), "already in use");
  EXPECT_HAS(error_of([&] { node.start(); }), "peer type");
}

}  // namespace
}  // namespace multiplexer::cluster
