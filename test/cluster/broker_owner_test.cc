// `whom: OWNER` on two real brokers, against the library's rendezvous function.
#include <set>

#include "multiplexer/testing/cluster.h"
#include "multiplexer/threaded_client.h"
#include "test/cluster/stepped.h"

namespace multiplexer::cluster {
namespace {

class BrokerOwner : public ::testing::Test {
 protected:
  static constexpr int kKeys = 3000;  // enough to land in every partition

  NodeId add_owner() {
    ThreadedClient& owner = owners.emplace_back(200, [this, index = owners.size()](const IncomingMessage& message) {
      const std::lock_guard lock(mutex);
      receivers[message.third->key()] = ids.at(index);
    });
    {
      const std::lock_guard lock(mutex);
      ids.push_back(owner.instance_id());
    }
    EXPECT_EQ(owner.connect_all(brokers.addresses(), testing::kPatience), 2u);
    return owner.instance_id();
  }

  // Who gets each key when it is sent through this broker.
  std::map<std::string, NodeId> receivers_through(std::size_t broker, std::uint32_t type = 300) {
    ThreadedClient producer(201);
    EXPECT_EQ(producer.connect_all({brokers.address(broker)}, testing::kPatience), 1u);
    for (int key = 0; key < kKeys; ++key) {
      MultiplexerMessage message = producer.new_message(type);
      message.set_key("key" + std::to_string(key));
      producer.send(message);
    }
    EXPECT_TRUE(testing::eventually([&] {
      const std::lock_guard lock(mutex);
      return receivers.size() == kKeys;
    }));
    const std::lock_guard lock(mutex);
    return std::exchange(receivers, {});
  }

  testing::Cluster brokers{R"(
      peer { type: 200 name: "OWNER" when_full: WAIT }
      peer { type: 201 name: "PRODUCER" }
      type { type: 300 name: "KEYED" to { peer: "OWNER" whom: OWNER } }
      type { type: 301 name: "KEYED_IN_100" to { peer: "OWNER" whom: OWNER partitions: 100 } })",
                           2};
  std::mutex mutex;
  std::vector<NodeId> ids;
  std::map<std::string, NodeId> receivers;
  std::deque<ThreadedClient> owners;
};

TEST_F(BrokerOwner, TwoBrokersAndTheLibraryAgreeOnEveryKey) {
  for (int count = 0; count < 4; ++count) add_owner();
  for (const auto& [type, partitions] : {std::pair(300u, 256u), std::pair(301u, 100u)}) {
    const auto first = receivers_through(0, type);
    EXPECT_TRUE(first == receivers_through(1, type));
    for (const auto& [key, receiver] : first) {
      ASSERT_EQ(receiver, rendezvous_owner(ids, partition_of(key, partitions))) << key;
    }
  }
}

TEST_F(BrokerOwner, FifthPeerTakesAboutAFifthAndGivesItBack) {
  for (int count = 0; count < 4; ++count) add_owner();
  const auto before = receivers_through(0);
  const NodeId fifth = add_owner();
  std::set<std::uint32_t> moved;
  for (const auto& [key, receiver] : receivers_through(1)) {
    if (receiver == before.at(key)) continue;
    ASSERT_EQ(receiver, fifth) << key;
    moved.insert(partition_of(key, 256));
  }
  EXPECT_NEAR(static_cast<double>(moved.size()), 256 / 5.0, 32);  // five standard deviations, as ids are random

  owners.pop_back();
  ASSERT_TRUE(brokers.wait_for_peers(200, 4));
  EXPECT_TRUE(receivers_through(0) == before);
}

}  // namespace
}  // namespace multiplexer::cluster
