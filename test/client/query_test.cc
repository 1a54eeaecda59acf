// The three stages of a query, and the addressed form, on both clients.
#include <cmath>

#include "test/client/support.h"

namespace sdk_test {
namespace {

FOR_BOTH_CLIENTS(Querying);

// Sends the reply to a request that the peer kept.
void answer_later(FakePeer& backend, const MultiplexerMessage& request, const std::string& payload) {
  backend.client().send_view({.type = kReply, .payload = payload, .to = request.sender(), .references = request.id()});
}

TEST_P(Querying, OneMessageMayBeQueriedAgainAndEachAttemptHasItsOwnId) {
  Cluster cluster(kRules);
  FakePeer backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  MultiplexerMessage request = keyed(kRequest, "key", "hello");
  request.set_id(42);
  request.set_workflow("trace");
  const IncomingMessage first = client.query(request), second = client.query(request, kForever);

  const auto seen = backend.received();
  EXPECT_NE(seen.at(0).id(), 42U);
  EXPECT_NE(seen.at(0).id(), seen.at(1).id());
  EXPECT_EQ(seen[0].sender(), client->instance_id());
  EXPECT_EQ(seen[0].key(), "key");
  EXPECT_EQ(first.third->references(), seen[0].id());
  EXPECT_EQ(second.third->references(), seen[1].id());
  EXPECT_EQ(first.third->message(), "hello");
  EXPECT_EQ(first.third->workflow(), "trace");
  EXPECT_EQ(first.first->get_message(), first.third->SerializeAsString());
  EXPECT_EQ(first.second.target(), cluster.address());
}

TEST_P(Querying, WithNoBackendItFailsAtOnce) {
  Cluster cluster(kRules, 2);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  EXPECT_THROW(client.query(make(kRequest), kForever), OperationFailed);
  EXPECT_THROW(client.query(addressed(12345, kRequest), kForever), OperationFailed);
  EXPECT_THROW(client.query(make(999), kForever), SyncClient::MxClientError);
}

TEST_P(Querying, WithNoConnectionItEndsNotConnected) {
  Cluster cluster(kRules);
  cluster.kill(0);
  AnyClient client(GetParam(), kClient);
  client.connect(cluster.address());
  for (const float timeout : {0.0F, NAN, kBrief}) EXPECT_THROW(client.query(make(kRequest), timeout), NotConnected);
  EXPECT_EQ(client->dropped(), 0U);
}

TEST_P(Querying, ASearchWithTheRequestsKeyFindsABackendBehindAnotherBroker) {
  Cluster cluster(kRules, 2);
  FakePeer wrong({cluster.address(0)}, kBackend), right({cluster.address(1)}, kBackend);
  wrong.client().set_key_filters({{kRequest, {"other"}}});
  ASSERT_TRUE(eventually([&] { return wrong.client().routing_acknowledged(); }));
  right.echo(kRequest, kReply);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  MultiplexerMessage request = make(kRequest, "hello");
  request.set_timestamp(7);
  for (const std::string& key : numbered(60)) {  // so that some go to the wrong broker first
    request.set_key(key);
    EXPECT_EQ(client.query(request).third->sender(), right.instance_id());
  }
  EXPECT_EQ(wrong.count(), 0U);
  const auto seen = right.received();
  EXPECT_EQ(seen.size(), 60U);
  EXPECT_TRUE(std::any_of(seen.begin(), seen.end(), [&](const auto& one) { return one.to() == right.instance_id(); }));
  for (const MultiplexerMessage& one : seen) EXPECT_EQ(one.timestamp(), 7U);
}

TEST_P(Querying, ARequestGoesOutAtMostTwice) {
  Cluster cluster(kRules);
  FakePeer mute(cluster, kBackend);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  EXPECT_THROW(client.query(make(kRequest), 0.5F), OperationTimedOut);
  client.post(make(kRequest, "last"));
  EXPECT_THAT(payloads_of(mute.wait_for(3)), ElementsAre("", "", "last"));
}

TEST_P(Querying, AReplyToTheFirstAttemptCountsAfterTheRepeat) {
  Cluster cluster(kRules);
  FakePeer slow(cluster, kBackend);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  const std::jthread answering([&] { answer_later(slow, slow.wait_for(2)[0], "first"); });
  EXPECT_EQ(client.query(make(kRequest), 1).third->message(), "first");
}

TEST_P(Querying, ASearchThatFindsNobodyWaitsForTheBackendThatHasTheRequest) {
  Cluster cluster(kRules, 2);
  FakePeer backend(cluster, kBackend);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  const auto lane = std::make_shared<Lane>(client.welcomes.all().at(0));
  const std::jthread answering([&] {
    const MultiplexerMessage request = backend.wait_for(1)[0];
    Routing off;
    off.set_any(false);
    backend.client().set_routing(off);
    EXPECT_TRUE(eventually([&] { return backend.client().routing_acknowledged(); }));
    cluster.kill(0);
    EXPECT_TRUE(eventually([&] { return backend.client().connections_count() == 1; }));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // most likely after the search has failed
    answer_later(backend, request, "late");
  });
  EXPECT_EQ(client.query(make(kRequest), kPatience, lane).third->message(), "late");
}

TEST_P(Querying, ABackendKilledMidRequestIsReplacedByAnother) {
  Cluster cluster(kRules);
  Process doomed(peer_command("backend", cluster));
  ASSERT_TRUE(doomed.wait_for_log("ready"));
  FakePeer survivor(cluster, kBackend);
  survivor.echo(kRequest, kReply);
  Routing stand_by;
  stand_by.set_any(false);
  stand_by.set_last_resort(true);
  survivor.client().set_routing(stand_by);
  ASSERT_TRUE(eventually([&] { return survivor.client().routing_acknowledged(); }));
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  const std::jthread killing([&] {
    EXPECT_TRUE(doomed.wait_for_log("got work"));
    doomed.kill();
  });
  EXPECT_EQ(client.query(make(kRequest, "work"), 1).third->sender(), survivor.instance_id());
}

TEST_P(Querying, AnAddressedQueryReachesOnlyItsInstanceWhereverThatIs) {
  Cluster cluster(kRules, 2);
  FakePeer other(cluster, kBackend), wanted({cluster.address(1)}, kConsumer);
  other.echo(kRequest, kReply);
  wanted.echo(kRequest, kReply);
  wanted.client().set_search_policy(nullptr);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  for (int round = 0; round < 4; ++round) {
    EXPECT_EQ(client.query(addressed(wanted.instance_id(), kRequest)).third->sender(), wanted.instance_id());
  }
  EXPECT_EQ(other.count(), 0U);
  EXPECT_EQ(wanted.count(), 4U);
  EXPECT_TRUE(wanted.received()[0].report_delivery_error());
  // Silence is no reason to repeat it: one timeout covers the stages.
  EXPECT_THROW(client.query(addressed(wanted.instance_id(), kOtherEvent), kBrief), OperationTimedOut);
  EXPECT_EQ(wanted.wait_for(5).size(), 5U);
}

TEST_P(Querying, ReceivedHearsWhichBackendTookTheRequestAndMayThrow) {
  Cluster cluster(kRules);
  ThreadedClient backend(kBackend);
  backend.set_view_handler([&](const MessageView& request) {
    backend.reply_view(request, {}, kRequestReceived);
    backend.reply_view(request, "done", kReply);
  });
  backend.connect_all(cluster.addresses(), kPatience);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  Collected<std::uint64_t> takers;
  const auto received = [&](std::uint64_t taker) {
    takers.add(taker);
    throw std::runtime_error("from received");
  };
  EXPECT_EQ(client.query(make(kRequest), kPatience, nullptr, received).third->message(), "done");
  EXPECT_THAT(takers.all(), ElementsAre(backend.instance_id()));
  EXPECT_EQ(count_logged("from received"), 1U);
  EXPECT_EQ(client.query(make(kRequest)).third->message(), "done");
}

TEST_P(Querying, ALateReplyIsDroppedByAThreadedClientOnly) {
  Cluster cluster(kRules);
  FakePeer backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  client.query(make(kRequest));
  answer_later(backend, backend.received().at(0), "late");
  backend.client().send(addressed(client->instance_id(), kEvent, "follow-up"));
  const auto expected =
      GetParam() ? std::vector<std::string>{"follow-up"} : std::vector<std::string>{"late", "follow-up"};
  EXPECT_EQ(payloads_of(client.await(client.inbox, expected.size())), expected);
}

}  // namespace
}  // namespace sdk_test
