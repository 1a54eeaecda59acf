// What a server's drain waits for, and the steps of a server on one thread.
#include "test/client/servers.h"

namespace sdk_test {
namespace {

class Drain : public ::testing::Test {
 protected:
  // Runs serve_forever() with its default drain_seconds.
  template <typename Server>
  static std::future<void> serve_by_default(Server& server) {
    return std::async(std::launch::async, [&server] { server.serve_forever(kForever); });
  }

  static void begin(PoolServer& server) {
    server.start_draining();
    ASSERT_TRUE(eventually([&] { return server.client().routing_acknowledged() && server.pending() == 0; }));
  }

  void keep_requests(PoolServer& server) {
    server.handler = kept.adder();
    server.connect();
  }

  Cluster cluster{kRules};
  TestClient client{cluster, kClient};
  Collected<backend::RequestPtr> kept;
};

TEST_F(Drain, ByDefaultAPlainServerAnswersWhatWasOnItsWay) {
  PlainServer server(cluster.addresses(), kBackend);
  server.connect();
  for (const std::string& payload : numbered(20)) client.send(payload, kRequest);
  ASSERT_EQ(client.client().query("routed after the rest", kToNobody).outcome, ThreadedClient::FAILED);
  server.start_draining();
  serve_by_default(server).get();
  EXPECT_EQ(payloads_of(client.wait_for(20)), numbered(20));
}

TEST_F(Drain, ByDefaultItWaitsForKeptRequestsThatAwaitAQuery) {
  FakePeer store(cluster, kConsumer);
  PoolServer server(cluster.addresses(), kBackend);
  server.handler = [&](const backend::RequestPtr& request) {
    const auto answer = [request](const ThreadedClient::Result& result) {
      request->reply(result.outcome == ThreadedClient::REPLIED ? result.reply.third->message() : "failed", kReply);
    };
    server.client().query(addressed(store.instance_id(), kEvent, request->mxmsg().message()), answer, kPatience);
  };
  server.connect();
  const auto serving = serve_by_default(server);
  for (const std::string& payload : numbered(6)) client.send(payload, kRequest);
  const auto lookups = store.wait_for(6);
  begin(server);
  EXPECT_FALSE(server.drained());
  for (const MultiplexerMessage& lookup : lookups) {
    store.client().send_view(
        {.type = kReply, .payload = lookup.message(), .to = lookup.sender(), .references = lookup.id()});
  }
  serving.wait();
  EXPECT_EQ(payloads_of(client.wait_for(6)), numbered(6));
}

TEST_F(Drain, ItWaitsForTheServersOwnQueriesAndTheirCallbacks) {
  FakePeer store(cluster, kConsumer);
  Gate in_callback;
  PoolServer server(cluster.addresses(), kBackend);
  server.handler = [&](const backend::RequestPtr& request) {
    request->reply("accepted", kReply);
    server.client().query(
        "", kEvent, [&](const ThreadedClient::Result&) { in_callback.pass(); }, kPatience);
  };
  server.connect();
  client.query("", kRequest);
  const MultiplexerMessage lookup = store.wait_for(1).at(0);
  begin(server);
  EXPECT_FALSE(server.drained());
  store.client().send_view({.type = kReply, .to = lookup.sender(), .references = lookup.id()});
  ASSERT_TRUE(in_callback.await_arrivals());
  EXPECT_FALSE(server.drained());
  in_callback.open();
  EXPECT_TRUE(eventually([&] { return server.drained(); }));
}

TEST_F(Drain, ItWaitsForAReplyThatItsBrokerIsNotTakingYet) {
  PoolServer server(cluster.addresses(), kBackend);
  keep_requests(server);
  client.send("", kRequest);
  const backend::RequestPtr request = kept.await(1).at(0);
  begin(server);
  cluster.freeze(0);
  request->reply(plug_payload(), kReply);
  EXPECT_FALSE(server.drained());
  cluster.thaw(0);
  EXPECT_TRUE(eventually([&] { return server.drained(); }));
}

TEST_F(Drain, ItLetsAnOpenBatchGoAndWaitsForItsConfirmation) {
  SyncClient consumer(kConsumer);
  consumer.connect("127.0.0.1", cluster.address().second, kPatience);
  PoolServer server(cluster.addresses(), kBackend);
  server.connect();
  begin(server);
  server.client().set_delivery(kEvent, {.batch = true, .max_delay = 1000, .confirm = true, .timeout = kForever});
  server.client().send(make(kEvent));
  ASSERT_FALSE(server.drained());
  consumer.processed(*consumer.receive_message(kPatience).first);
  consumer.shutdown();
  EXPECT_TRUE(eventually([&] { return server.drained(); }));
}

TEST_F(Drain, AKeptRequestHoldsItOnlyUntilItIsAnswered) {
  PoolServer server(cluster.addresses(), kBackend);
  keep_requests(server);
  for (const std::string& payload : numbered(2)) client.send(payload, kRequest);
  const auto requests = kept.await(2);
  begin(server);
  requests.at(0)->reply("", kReply);
  requests.at(0)->no_response();
  requests.at(1)->notify_start();
  EXPECT_FALSE(server.drained());
  requests.at(1)->no_response();
  EXPECT_TRUE(server.drained());
}

TEST_F(Drain, AKeptConfirmedSendHoldsItUntilItIsLetGoOf) {
  std::promise<backend::RequestPtr> record;
  PoolServer server(cluster.addresses(), kBackend);
  server.handler = [&](const backend::RequestPtr& request) {
    request->no_response();
    record.set_value(request);
  };
  server.connect();
  client.client().set_delivery(kRequest, {.confirm = true, .retry_after = 1000, .timeout = kForever});
  client.client().send(make(kRequest));
  backend::RequestPtr request = record.get_future().get();
  begin(server);
  EXPECT_FALSE(server.drained());
  request.reset();
  serve_by_default(server).get();
  EXPECT_TRUE(client.client().flush_all(kPatience));
}

TEST_F(Drain, ItWaitsForTheServersOwnConfirmedSends) {
  SyncClient consumer(kConsumer);
  consumer.connect("127.0.0.1", cluster.address().second, kPatience);
  PoolServer server(cluster.addresses(), kBackend);
  server.connect();
  server.client().set_delivery(kEvent, {.confirm = true, .retry_after = 1000, .timeout = kForever});
  server.client().send(make(kEvent));
  const auto event = consumer.receive_message(kPatience).first;
  begin(server);
  EXPECT_FALSE(server.drained());
  consumer.processed(*event);
  consumer.shutdown();
  EXPECT_TRUE(eventually([&] { return server.client().unconfirmed() == 0; }));
  EXPECT_TRUE(server.drained());
}

TEST_F(Drain, ItsSecondsCapItAndZeroDoesNotWait) {
  for (const float seconds : {0.0F, kBrief}) {
    PoolServer server(cluster.addresses(), kBackend);
    keep_requests(server);
    const std::size_t before = kept.size();
    client.send(addressed(server.instance_id(), kRequest));
    const backend::RequestPtr request = kept.await(before + 1).back();
    server.start_draining();
    server.serve_forever(kForever, seconds);
    EXPECT_THROW(request->reply("", kReply), NotConnected);
  }
}

class SteppedServer : public PlainServer {
 public:
  using PlainServer::last_connwrap;
  using PlainServer::last_mxmsg;
  using PlainServer::PlainServer;

  void loop_iter(float timeout) override {
    PlainServer::loop_iter(timeout);
    after_step();
  }

  std::function<void()> after_step;
};

TEST(Steps, ServeForeverTakesEachThroughLoopIterAndAKeptLastMessageStays) {
  Cluster cluster(kRules);
  TestClient client(cluster, kClient);
  SteppedServer server(cluster.addresses(), kBackend);
  std::vector<std::shared_ptr<MultiplexerMessage>> seen;
  server.after_step = [&] {
    EXPECT_EQ(server.last_connwrap.target(), cluster.address());
    seen.push_back(server.last_mxmsg);
    if (seen.size() == 2) server.stop();
  };
  server.connect();
  for (const std::string& payload : numbered(2)) client.send(payload, kRequest);
  server.serve_forever(0.001F);
  EXPECT_EQ(payloads_of({*seen.at(0), *seen.at(1)}), numbered(2));
}

}  // namespace
}  // namespace sdk_test
