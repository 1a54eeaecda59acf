// The one way that both clients send: holding, room, hand-over, flushes, shutdown and drops.
#include <cmath>

#include "test/client/support.h"

namespace sdk_test {
namespace {

FOR_BOTH_CLIENTS(Sending);

TEST_P(Sending, EventsArriveInOrderWithEveryField) {
  Cluster cluster(kRules);
  FakePeer consumer(cluster, kConsumer);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  MultiplexerMessage full = keyed(kEvent, "", std::string("a\0b", 3));
  full.set_workflow("trace");
  full.set_timestamp(7);
  full.set_id(client.post(full));
  full.set_sender(client->instance_id());
  EXPECT_EQ(consumer.wait_for(1)[0].SerializeAsString(), full.SerializeAsString());

  std::vector<std::string> sent = numbered(3000);
  for (const std::string& payload : sent) client.post(make(kEvent, payload));
  EXPECT_TRUE(client.flush_all());
  EXPECT_EQ(client.ends.all(), std::vector<unsigned>(3001, 1));
  sent.insert(sent.begin(), full.message());
  EXPECT_EQ(payloads_of(consumer.wait_for(3001)), sent);
}

TEST_P(Sending, AMessageIsHeldUntilAConnectionComesUp) {
  Cluster cluster(kRules);
  FakePeer consumer(cluster, kConsumer);
  AnyClient client(GetParam(), kClient);
  client.post(make(kEvent, "0"), kForever);
  client.post_all(make(kEvent, "1"), INFINITY);
  client.post(make(kEvent, "2"));
  EXPECT_EQ(client->held_for_a_connection(), 3U);
  EXPECT_FALSE(client.flush_all(kBrief));
  client.connect_all(cluster);
  EXPECT_TRUE(client.flush_all());
  EXPECT_EQ(client->held_for_a_connection(), 0U);
  EXPECT_EQ(payloads_of(consumer.wait_for(3)), numbered(3));
}

TEST_P(Sending, WithNoConnectionAMessageIsDroppedAtItsTimeout) {
  AnyClient client(GetParam(), kClient);
  const std::uint64_t zero = client.post(make(kEvent), 0);
  const std::uint64_t not_a_number = client.post(make(kEvent), NAN);
  EXPECT_EQ(client->dropped(), 2U);
  client.post(make(kEvent), kForever);
  const std::uint64_t brief = client.post(make(kEvent), kBrief);
  EXPECT_THAT(client.await(client.ends, 3), ElementsAre(0, 0, 0));
  EXPECT_THAT(client.dropped_ids.all(), ElementsAre(zero, not_a_number, brief));
  EXPECT_THAT(client.drops.all(), Each(DropReason::NO_CONNECTION));
  EXPECT_EQ(client->held_for_a_connection(), 1U);
}

TEST_P(Sending, AFullConnectionMakesAMessageWaitForRoomUntilItsTimeout) {
  Cluster cluster(kRules);
  FakePeer consumer(cluster, kConsumer);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  cluster.freeze(0);
  client.fill_queue();
  EXPECT_EQ(client->dropped(), 0U);
  client.post(make(kEvent, "impatient"), 0);
  EXPECT_EQ(client->dropped(), 1U);
  client.post(make(kEvent, "patient"), kForever);
  client.post(make(kEvent, "brief"), kBrief);
  EXPECT_THAT(client.await(client.drops, 2), ElementsAre(DropReason::NO_ROOM, DropReason::NO_ROOM));
  EXPECT_EQ(client->held_for_a_connection(), 0U);
  EXPECT_FALSE(client.flush_all(kBrief));
  cluster.thaw(0);
  EXPECT_TRUE(client.flush_all(kForever));
  EXPECT_EQ(consumer.wait_for(CONNECTION_QUEUE_SIZE + 1).back().message(), "patient");
}

TEST_P(Sending, AFlushFailsWhenOneOfItsMessagesIsGivenUpOn) {
  Cluster cluster(kRules);
  cluster.kill(0);
  AnyClient client(GetParam(), kClient);
  client.connect(cluster.address());
  client.post(make(kEvent), 0.5F);
  EXPECT_FALSE(client.flush_all(kForever));
  EXPECT_THAT(client.drops.all(), ElementsAre(DropReason::NO_CONNECTION));
  EXPECT_TRUE(client.flush_all(0));
}

TEST_P(Sending, WhatADyingConnectionHadNotWrittenIsHeldForTheNext) {
  Cluster cluster(kRules, 2);
  FakePeer consumer({cluster.address(1)}, kConsumer);
  AnyClient client(GetParam(), kClient);
  client.connect(cluster.address(0));
  cluster.freeze(0);
  client.post(make(kEvent, plug_payload()));
  std::vector<std::string> sent = numbered(1500);
  for (const std::string& payload : sent) client.post(make(kEvent, payload));
  cluster.kill(0);
  EXPECT_TRUE(client.until([&] { return client->held_for_a_connection() == 1501; }));
  client.connect(cluster.address(1));
  EXPECT_TRUE(client.flush_all());
  std::vector<std::string> came = payloads_of(consumer.wait_for(1501));
  EXPECT_EQ(std::erase(came, plug_payload()), 1U);
  EXPECT_EQ(came, sent);
}

TEST_P(Sending, ACopyGoesThroughEveryBrokerAndAReceiverKeepsOne) {
  Cluster cluster(kRules, 2);
  FakePeer first({cluster.address(0)}, kConsumer), second({cluster.address(1)}, kConsumer), both(cluster, kConsumer);
  AnyClient client(GetParam(), kClient);
  cluster.freeze(1);
  client.connect(cluster.address(0));
  client.connect(cluster.address(1), 0);  // still in its handshake when the copies are made
  client.post_all(make(kBroadcast, "0"));
  client.post_all(make(kBroadcast, "1"));
  cluster.thaw(1);
  EXPECT_TRUE(client.flush_all());
  EXPECT_THAT(client.ends.all(), ElementsAre(1, 1));
  EXPECT_EQ(payloads_of(first.wait_for(2)), numbered(2));
  EXPECT_EQ(payloads_of(second.wait_for(2)), numbered(2));
  client.post(make(kBroadcast, "last"), kPatience, std::make_shared<Lane>(client.await(client.welcomes, 2).at(1)));
  EXPECT_THAT(payloads_of(both.wait_for(3)), ElementsAre("0", "1", "last"));
}

TEST_P(Sending, ACopyWhoseConnectionDiesIsDroppedWhileAnotherLives) {
  Cluster cluster(kRules, 2);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  cluster.freeze(0);
  const std::uint64_t id = client.post_all(make(kToSlow, plug_payload()));
  EXPECT_THAT(client.await(client.ends, 1), ElementsAre(1));
  cluster.kill(0);
  EXPECT_THAT(client.await(client.drops, 1), ElementsAre(DropReason::CONNECTION_LOST));
  EXPECT_THAT(client.dropped_ids.all(), ElementsAre(id));
}

TEST_P(Sending, ShutdownWritesWhatWasSentFirst) {
  Cluster cluster(kRules);
  FakePeer consumer(cluster, kConsumer);
  AnyClient client(GetParam(), kClient);
  client.connect(cluster.address(), 0);
  for (const std::string& payload : numbered(2000)) client.post(make(kEvent, payload));
  client->shutdown(kForever);
  EXPECT_EQ(client.ends.all(), std::vector<unsigned>(2000, 1));
  EXPECT_EQ(payloads_of(consumer.wait_for(2000)), numbered(2000));
}

TEST_P(Sending, ShutdownDropsAndReportsWhatItCannotWrite) {
  Cluster cluster(kRules);
  cluster.kill(0);
  for (const float timeout : {0.0F, kBrief}) {
    AnyClient client(GetParam(), kClient);
    client.connect(cluster.address());
    client.post(make(kEvent), kForever);
    client->shutdown(timeout);
    EXPECT_THAT(client.drops.all(), ElementsAre(DropReason::SHUT_DOWN));
    EXPECT_THAT(client.ends.all(), ElementsAre(0));
    EXPECT_FALSE(client.flush_all());
  }
}

TEST_P(Sending, ByDefaultASendWaitsAtTheBoundAndIsDroppedAtItsTimeout) {
  Cluster cluster(kRules);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  cluster.freeze(0);
  const std::string_view payload = std::string_view(plug_payload()).substr(1000);
  for (int count = 0; count < 4; ++count) client->send_span(kToSlow, payload, kForever);
  EXPECT_EQ(client->dropped(), 0U);
  client->send_span(kToSlow, payload, kBrief);
  EXPECT_EQ(client->dropped(), 1U);
  cluster.thaw(0);
  client->send_span(kToSlow, payload, kPatience);
  EXPECT_TRUE(client.flush_all());
  EXPECT_THAT(client.drops.all(), ElementsAre(DropReason::NO_ROOM));
}

TEST_P(Sending, WhatAShutdownGivesUpOnInTheKernelIsReported) {
  Cluster cluster(kRules);
  for (const bool shared_memory : {false, true}) {
    FakePeer consumer(cluster, kConsumer);
    AnyClient client(GetParam(), kClient, {.shared_memory = shared_memory});
    client.connect_all(cluster);
    cluster.freeze(0);
    constexpr std::size_t kCount = 2000;
    for (std::size_t count = 0; count < kCount; ++count) client.post(make(kEvent, std::string(4000, 'x')));
    client->shutdown(kBrief);
    const std::size_t unwritten = std::ranges::count(client.ends.all(), 0U);
    EXPECT_GE(client->dropped(), unwritten + (shared_memory ? 0 : 1));  // what is in a ring is with the broker
    cluster.thaw(0);
    EXPECT_TRUE(eventually([&] { return consumer.count() + client->dropped() >= kCount; }))
        << consumer.count() << " + " << client->dropped();
  }
}

TEST_P(Sending, TheFirstDropIsLoggedAndTheRestAreCounted) {
  AnyClient client(GetParam(), kClient);
  const std::uint64_t id = client.post(make(kEvent), 0);
  for (int count = 0; count < 100; ++count) client.post(make(kEvent), 0);
  EXPECT_TRUE(client.until([] { return count_logged("more like this") != 0; }));
  EXPECT_GE(count_logged("gave up on message " + std::to_string(id) + " of type 303: NO_CONNECTION"), 2U);
  EXPECT_LT(count_logged("gave up"), 10U);
}

TEST_P(Sending, AnUndeliveredEventIsReportedToItsSender) {
  Cluster cluster(kRules);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  const std::uint64_t id = client.post(make(kToNobody));
  const MultiplexerMessage report = client.await(client.inbox, 1).at(0);
  EXPECT_EQ(report.type(), kDeliveryError);
  EXPECT_EQ(parse_message<DeliveryError>(report).packet_id(), id);
  EXPECT_THROW(parse_message<DeliveryError>(make(kEvent, "\xff")), std::invalid_argument);
}

TEST_P(Sending, WhatPassesALimitIsRefusedAtTheCall) {
  AnyClient client(GetParam(), kClient);
  const std::string long_key(MAX_KEY_SIZE + 1, 'k');
  EXPECT_THROW(client.post(keyed(kEvent, long_key)), std::length_error);
  EXPECT_THROW(client.query(keyed(kRequest, long_key)), std::length_error);
  EXPECT_THROW(client.query(MultiplexerMessage()), std::invalid_argument);
  const std::unique_ptr<char[]> untouched(new char[MAX_MESSAGE_SIZE]);
  EXPECT_THROW(client->send_span(kEvent, std::string_view(untouched.get(), MAX_MESSAGE_SIZE)), std::length_error);
  client.post(keyed(kEvent, long_key.substr(1)));
  EXPECT_EQ(client->held_for_a_connection(), 1U);
}

TEST_P(Sending, AReceiverDropsARepeatedId) {
  Cluster cluster(kRules);
  AnyClient consumer(GetParam(), kConsumer);
  consumer.connect_all(cluster);
  TestClient producer(cluster, kClient);
  const MultiplexerMessage twice = producer.client().new_message(kEvent, "twice");
  producer.send(twice);
  producer.send(twice);
  producer.client().send_serialized(make(kEvent, "no id").SerializeAsString(), 1, kEvent);
  producer.send("last", kEvent);
  EXPECT_THAT(payloads_of(consumer.await(consumer.inbox, 2)), ElementsAre("twice", "last"));
  EXPECT_EQ(count_logged("it has no id"), 1U);
}

TEST_P(Sending, ASlowConsumerHearsHowManyMessagesItLost) {
  Cluster cluster(kRules);
  std::atomic<std::uint64_t> lost = 0;
  FakePeer slow(cluster, kSlowConsumer), witness(cluster, kConsumer);
  slow.client().set_loss_observer([&](const LossNotice& notice) { lost += notice.dropped(); });
  slow.client().pause_receiving();
  AnyClient producer(GetParam(), kClient);
  producer.connect_all(cluster);
  producer.post(make(kToSlow, plug_payload()));
  for (std::size_t count = 1; count < 20; ++count) {
    producer.post(make(kToSlow));
    producer.post(make(kEvent));
    ASSERT_TRUE(producer.until([&] { return witness.count() == count; }));
  }
  EXPECT_EQ(slow.count(), 0U);
  slow.client().resume_receiving();
  EXPECT_TRUE(eventually([&] { return slow.count() + lost == 20; })) << slow.count() << " + " << lost;
  EXPECT_GT(lost, 0U);
}

FOR_BOTH_CLIENTS(Lanes);

TEST_P(Lanes, ALaneKeepsItsStreamOnOneConnectionAndMovesWhenThatDies) {
  Cluster cluster(kRules, 2);
  FakePeer consumers[] = {{{cluster.address(0)}, kConsumer}, {{cluster.address(1)}, kConsumer}};
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  const auto lane = std::make_shared<Lane>();
  EXPECT_FALSE(lane->holds_connection());
  for (const std::string& payload : numbered(50)) client.post(make(kEvent, payload), kPatience, lane);
  EXPECT_TRUE(lane->connected());
  const std::size_t used = lane->connection().target() == cluster.address(0) ? 0 : 1;
  EXPECT_EQ(payloads_of(consumers[used].wait_for(50)), numbered(50));

  cluster.freeze(used);
  client.post(make(kToSlow, plug_payload()), kPatience, lane);
  for (const std::string& payload : numbered(1500)) client.post(make(kEvent, payload), kPatience, lane);
  EXPECT_EQ(consumers[1 - used].count(), 0U);
  cluster.kill(used);
  EXPECT_TRUE(client.flush_all());
  EXPECT_EQ(payloads_of(consumers[1 - used].wait_for(1500)), numbered(1500));
  EXPECT_EQ(lane->connection().target(), cluster.address(1 - used));
  EXPECT_FALSE(lane->closed());
}

TEST_P(Lanes, APinnedLaneLosesItsMessagesWithItsConnectionAndThenRefuses) {
  Cluster cluster(kRules, 2);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  const auto lane = std::make_shared<Lane>(client.welcomes.all().at(0), true);
  EXPECT_TRUE(lane->pinned());
  cluster.freeze(0);
  client.post(make(kEvent, plug_payload()), kPatience, lane);
  client.post(make(kEvent), kPatience, lane);
  cluster.kill(0);
  EXPECT_THAT(client.await(client.drops, 2), Each(DropReason::CONNECTION_LOST));
  EXPECT_TRUE(lane->closed());
  EXPECT_THROW(client.post(make(kEvent), kPatience, lane), NotConnected);
  EXPECT_THROW(client.query(make(kRequest), kPatience, lane), NotConnected);
}

TEST_P(Lanes, AQueryLeavesTheLaneOnTheConnectionOfItsReply) {
  Cluster cluster(kRules, 2);
  FakePeer backend({cluster.address(1)}, kBackend);
  backend.echo(kRequest, kReply);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  const ConnectionWrapper without_backend = client.welcomes.all().at(0);
  const auto lane = std::make_shared<Lane>(without_backend);
  EXPECT_EQ(client.query(make(kRequest), kPatience, lane).second.target(), cluster.address(1));
  EXPECT_EQ(lane->connection().target(), cluster.address(1));
  EXPECT_THROW(client.query(make(kRequest), kPatience, std::make_shared<Lane>(without_backend, true)), OperationFailed);
}

TEST_P(Lanes, ALaneBelongsToTheClientWhoseConnectionItTook) {
  Cluster cluster(kRules);
  AnyClient owner(GetParam(), kClient), other(GetParam(), kClient);
  owner.connect_all(cluster);
  other.connect_all(cluster);
  const auto lane = std::make_shared<Lane>(owner.welcomes.all().at(0));
  const ConnectionWrapper connection = lane->connection();
  EXPECT_THROW(other.post(make(kEvent), kPatience, lane), std::invalid_argument);
  EXPECT_THROW(other.query(make(kRequest), kPatience, lane), std::invalid_argument);
  EXPECT_THROW(other->send_view({.type = kEvent, .connection = &connection}), std::invalid_argument);
}

TEST_P(Lanes, ASpanGoesWithAKeyAndThroughALane) {
  Cluster cluster(kRules, 2);
  FakePeer consumer({cluster.address(1)}, kConsumer);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  const auto lane = std::make_shared<Lane>(client.welcomes.all().at(1), true);
  for (const std::string& payload : numbered(4)) client->send_span(kEvent, payload, "key", kPatience, lane);
  EXPECT_EQ(payloads_of(consumer.wait_for(4)), numbered(4));
  EXPECT_EQ(consumer.received().back().key(), "key");
  client->disconnect("127.0.0.1", cluster.address(1).second);
  EXPECT_THROW(client->send_view({.type = kEvent}, kPatience, lane), NotConnected);
}

}  // namespace
}  // namespace sdk_test
