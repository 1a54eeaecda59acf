// Routing, key filters, their acknowledgement, and refusals, on both clients.
#include "multiplexer/backend/server.h"
#include "test/client/support.h"

namespace sdk_test {
namespace {

FOR_BOTH_CLIENTS(Subscribing);

TEST_P(Subscribing, FiltersSetBeforeConnectingHoldFromTheFirstMessageAndAfterAReconnect) {
  Cluster cluster(kRules);
  AnyClient consumer(GetParam(), kConsumer);
  const BasicClient::KeyFilters filters = {{kBroadcast, {"eu\\..*"}}, {kOtherEvent, {}}};
  consumer->set_key_filters(filters);
  EXPECT_EQ(consumer->key_filters(), filters);
  consumer.connect_all(cluster);
  for (std::size_t round = 1; round <= 2; ++round) {
    TestClient producer(cluster, kClient);
    producer.send(keyed(kBroadcast, "us.eu.x", "no"));
    producer.send(keyed(kOtherEvent, "any", "no"));
    producer.send(keyed(kBroadcast, "eu.x", "yes"));
    producer.send(keyed(kEvent, "any", "yes"));
    producer.send(make(kOtherEvent, "yes"));
    EXPECT_THAT(payloads_of(consumer.await(consumer.inbox, 3 * round)), Each("yes"));
    cluster.kill(0);
    cluster.start(0);
    consumer.await(consumer.welcomes, round + 1);
  }
}

TEST_P(Subscribing, AChangeIsAcknowledgedAfterEveryBrokerAndAllThatCameBefore) {
  Cluster cluster(kRules, 2);
  AnyClient consumer(GetParam(), kConsumer);
  consumer.connect_all(cluster);
  FakePeer witness({cluster.address(0)}, kConsumer);
  TestClient producer({cluster.address(0)}, kClient);
  for (const std::string& payload : numbered(200)) producer.client().send(make(kBroadcast, payload));
  witness.wait_for(200);

  cluster.freeze(1);
  Collected<std::size_t> had;
  consumer->set_routing(backend::direct_only_routing(), [&] { had.add(consumer.inbox.size()); });
  consumer->set_key_filters({}, [] { throw std::runtime_error("from acknowledged"); });
  consumer.await(consumer.inbox, 200);
  EXPECT_FALSE(consumer->routing_acknowledged());
  cluster.thaw(1);
  EXPECT_THAT(consumer.await(had, 1), ElementsAre(200));
  EXPECT_TRUE(consumer.until([&] { return count_logged("from acknowledged") == 1; }));
  EXPECT_TRUE(consumer->routing_acknowledged());
  EXPECT_FALSE(consumer->routing().all());

  producer.send("by rule", kBroadcast);
  producer.send(addressed(consumer->instance_id(), kEvent, "direct"));
  EXPECT_EQ(consumer.await(consumer.inbox, 201).back().message(), "direct");
}

TEST_P(Subscribing, BadFiltersAreRefusedByTheCallOrWithTheBrokersReason) {
  Cluster cluster(kRules);
  AnyClient consumer(GetParam(), kConsumer);
  Collected<std::string> reasons;
  consumer->set_refusal_observer(reasons.adder());
  const BasicClient::KeyFilters good = {{kEvent, {"eu"}}};
  consumer->set_key_filters(good);
  consumer.connect_all(cluster);
  EXPECT_THROW(consumer->set_key_filters({{kPing, {"a"}}}), std::invalid_argument);
  EXPECT_THROW(consumer->set_key_filters({{kEvent, {std::string(MAX_KEY_PATTERN_SIZE + 1, 'a')}}}),
               std::invalid_argument);
  consumer->set_key_filters({{kEvent, {"*.eu"}}}, [] { ADD_FAILURE() << "acknowledged"; });
  EXPECT_THAT(consumer.await(reasons, 1), ElementsAre(HasSubstr("*.eu")));
  EXPECT_THAT(consumer->key_filters_error(), HasSubstr("*.eu"));
  EXPECT_EQ(count_logged("refused the routing and key filters"), 1U);
  EXPECT_FALSE(consumer->routing_acknowledged());
  EXPECT_EQ(consumer->key_filters(), good);
}

TEST_P(Subscribing, ARefusingPeerAnswersARequestWithADeliveryErrorAndStillQueries) {
  Cluster cluster(kRules);
  AnyClient leaving(GetParam(), kConsumer);
  leaving.connect_all(cluster);
  leaving->refuse_arrivals();
  TestClient other(cluster, kBackend);
  other.echo(kRequest, kReply);
  const std::uint64_t id = other.send("unwanted", kEvent);
  ASSERT_TRUE(leaving.until([&] { return other.count() == 1; }));
  const auto error = parse_message<DeliveryError>(other.received()[0]);
  EXPECT_EQ(error.packet_id(), id);
  EXPECT_EQ(error.failed_to(), leaving->instance_id());
  EXPECT_EQ(leaving.query(make(kRequest, "still")).third->message(), "still");
  EXPECT_EQ(leaving.inbox.size(), 0U);
}

TEST(Closing, WhatIsReadWhileAConnectionClosesIsCounted) {
  Cluster cluster(kRules);
  SyncClient consumer(kConsumer);
  consumer.connect("127.0.0.1", cluster.address().second, kPatience);
  FakePeer witness(cluster, kConsumer);
  TestClient producer(cluster, kClient);
  for (int count = 0; count < 3; ++count) producer.send("", kBroadcast);
  witness.wait_for(3);
  consumer.disconnect("127.0.0.1", cluster.address().second);
  consumer.shutdown();
  EXPECT_EQ(consumer.dropped_while_closing(), 3U);
  EXPECT_EQ(count_logged("dropped 3 messages"), 1U);
}

}  // namespace
}  // namespace sdk_test
