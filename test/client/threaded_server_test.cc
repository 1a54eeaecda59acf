// BaseThreadedMultiplexerServer.
#include "test/client/servers.h"

namespace sdk_test {
namespace {

using backend::RequestPtr;

class ThreadedServer : public ::testing::Test {
 protected:
  // Its handler waits at the gate, and then echoes.
  PoolServer& start_gated(const PoolServer::Options& options = {}) {
    return start(options, [this](const RequestPtr& request) {
      gate.pass();
      request->reply(request->mxmsg().message(), kReply);
    });
  }

  PoolServer& start(const PoolServer::Options& options, std::function<void(const RequestPtr&)> handler) {
    made.emplace(cluster.addresses(), kBackend, options).handler = std::move(handler);
    made->connect();
    return *made;
  }

  void send_requests(std::size_t count) {
    for (const std::string& payload : numbered(count)) client.send(payload, kRequest);
  }

  Cluster cluster{kRules};
  Gate gate;
  TestClient client{cluster, kClient};
  std::optional<PoolServer> made;
};

TEST_F(ThreadedServer, WorkersHandleRequestsSideBySideAndMayQuery) {
  FakePeer helper(cluster, kConsumer);
  helper.echo(kEvent, kReply);
  PoolServer& server = start({.workers = 3}, [&](const RequestPtr& request) {
    gate.pass();
    request->reply(make(kReply, made->client().query("helped", kEvent, kPatience).check().third->message()));
  });
  send_requests(4);
  ASSERT_TRUE(gate.await_arrivals(3));
  EXPECT_TRUE(eventually([&] { return server.pending() == 4; }));
  gate.open();
  EXPECT_THAT(payloads_of(client.wait_for(4)), Each("helped"));
  EXPECT_THROW(PoolServer(cluster.addresses(), kBackend, PoolServer::Options{.workers = 0}), std::invalid_argument);
}

TEST_F(ThreadedServer, AKeptRequestIsAnsweredLaterAndNotAfterClose) {
  Collected<RequestPtr> kept;
  PoolServer& server = start({}, [&](const RequestPtr& request) { kept.add(request); });
  send_requests(2);
  const auto requests = kept.await(2);
  EXPECT_TRUE(eventually([&] { return server.pending() == 0; }));
  EXPECT_EQ(requests.at(0)->connection().target(), cluster.address());
  requests[0]->reply("later", kReply);
  EXPECT_EQ(client.wait_for(1)[0].references(), requests[0]->mxmsg().id());
  server.close();
  EXPECT_THROW(requests.at(1)->reply("", kReply), NotConnected);
}

TEST_F(ThreadedServer, ARequestLeftUnansweredIsLoggedAndADeliveryErrorReachesTheHandler) {
  Collected<std::uint32_t> types;
  start({}, [&](const RequestPtr& request) { types.add(request->mxmsg().type()); }).client().send(make(kToNobody));
  EXPECT_THAT(types.await(1), ElementsAre(kDeliveryError));
  EXPECT_TRUE(await_logged("neither a reply nor no_response()"));
}

TEST_F(ThreadedServer, AFullQueueTakesNoMoreUntilThereIsRoomAndAnswersNoSearch) {
  PoolServer& server = start_gated({.queue_size = 2, .decline_searches_when_full = true});
  EXPECT_TRUE(answers_search(cluster, server.instance_id()));
  send_requests(5);
  ASSERT_TRUE(eventually([&] { return server.pending() == 3; }));
  EXPECT_FALSE(answers_search(cluster, server.instance_id()));
  EXPECT_EQ(server.pending(), 3U);
  gate.open();
  EXPECT_EQ(payloads_of(client.wait_for(5)), numbered(5));
  EXPECT_EQ(server.dropped(), 0U);
}

TEST_F(ThreadedServer, LargeRequestsFillTheQueueByTheirBytes) {
  constexpr std::size_t kRequests = 8;
  constexpr std::size_t kQueued = 4;
  const std::string payload(MAX_UNREAD_BYTES / kQueued, 'x');
  PoolServer& server = start({}, [&](const RequestPtr& request) {
    gate.pass();
    request->no_response();
  });
  for (std::size_t count = 0; count < kRequests; ++count) client.client().send_span(kRequest, payload);
  // Each failure comes behind the requests, unless those are kept back.
  ASSERT_EQ(client.client().query("", kToNobody, kPatience).outcome, ThreadedClient::FAILED);
  std::promise<void> failed;
  server.client().query(
      "", kToNobody, [&](const ThreadedClient::Result&) { failed.set_value(); }, kPatience);
  failed.get_future().wait();
  EXPECT_LE(server.pending(), 1 + kQueued);
  gate.open();
  EXPECT_TRUE(eventually([&] { return server.handled == kRequests; }));
  server.close();
}

TEST_F(ThreadedServer, ABurstFarBeyondTheQueueIsAllHandledByWorkersThatQuery) {
  constexpr std::size_t kEvents = 20'000;
  FakePeer helper(cluster, kConsumer);
  helper.echo(kEvent, kReply);
  Collected<std::string> handled;
  PoolServer& server = start({}, [&](const RequestPtr& request) {
    if (handled.size() == 0) gate.pass();
    if (handled.size() % 1000 == 0) made->client().query("", kEvent, kPatience).check();
    EXPECT_LE(made->pending(), 1 + PoolServer::Options().queue_size);
    request->no_response();
    handled.add(request->mxmsg().message());
  });
  for (const std::string& payload : numbered(kEvents)) client.client().send_span(kRequest, payload);
  ASSERT_TRUE(
      eventually([&] { return client.client().flush_all(0), server.pending() > PoolServer::Options().queue_size; }));
  gate.open();
  EXPECT_TRUE(client.client().flush_all(kPatience));
  EXPECT_TRUE(handled.await(kEvents) == numbered(kEvents));
  server.close();
}

TEST_F(ThreadedServer, CloseFinishesTheQueueRefusesTheRestAndEndsServeForever) {
  PoolServer& server = start_gated();
  Serving serving(server, kForever);
  send_requests(2);
  ASSERT_TRUE(eventually([&] { return server.pending() == 2; }));
  std::jthread closers[] = {std::jthread([&] { server.close(); }), std::jthread([&] { server.close(); })};
  ASSERT_TRUE(eventually([&] { return !server.working; }));
  client.client().send_view({.type = kReply, .to = server.instance_id(), .references = 1});
  const std::uint64_t refused = client.send("too late", kRequest);
  EXPECT_EQ(parse_message<DeliveryError>(client.wait_for(1)[0]).packet_id(), refused);
  gate.open();
  serving.finish();
  EXPECT_EQ(client.wait_for(3).back().message(), "1");
}

TEST_F(ThreadedServer, CloseEndsAServeForeverThatIsStillConnecting) {
  cluster.freeze(0);
  PoolServer server(cluster.addresses(), kBackend, PoolServer::Options{.connect_timeout = kForever});
  Serving serving(server, kForever);
  ASSERT_TRUE(eventually([&] {
    return server.client().connection_error("127.0.0.1", cluster.address().second) == "it has not answered yet";
  }));
  server.close(0);
  EXPECT_NO_THROW(serving.finish());
  cluster.thaw(0);
}

TEST_F(ThreadedServer, AHandlerMayStopButNotClose) {
  PoolServer& server = start({}, [&](const RequestPtr& request) {
    EXPECT_THROW(made->close(), std::logic_error);
    made->stop();
    request->reply("last", kReply);
  });
  Serving serving(server, kForever);
  EXPECT_EQ(client.query("", kRequest).message(), "last");
  serving.finish();
}

TEST_F(ThreadedServer, AnExceptionIsReportedAndMayEndTheServing) {
  PoolServer& server = start({}, [](const RequestPtr& request) { request->parse_message<DeliveryError>(); });
  Serving serving(server, kForever);
  EXPECT_THAT(client.query("", kRequest).message(), HasSubstr("not a valid multiplexer.DeliveryError"));
  ASSERT_TRUE(eventually([&] { return server.pending() == 0; }));
  server.survives_exceptions = false;
  EXPECT_EQ(client.query("", kRequest).type(), kBackendError);
  EXPECT_THROW(serving.finish(), std::invalid_argument);
}

TEST_F(ThreadedServer, WhenTheLastWorkerLeavesTheQueueIsRefused) {
  PoolServer& server = start({}, [&](const RequestPtr&) {
    gate.pass();
    throw 7;
  });
  Serving serving(server, kForever);
  send_requests(2);
  ASSERT_TRUE(eventually([&] { return server.pending() == 2; }));
  gate.open();
  EXPECT_THROW(serving.finish(), int);
  const auto answers = client.wait_for(2);
  EXPECT_EQ(answers[0].type(), kBackendError);
  EXPECT_EQ(answers[1].type(), kDeliveryError);
}

TEST_F(ThreadedServer, AnAcknowledgementAndADrainWaitForTheWorkers) {
  PoolServer& server = start_gated();
  Serving serving(server, kForever);
  send_requests(2);
  ASSERT_TRUE(eventually([&] { return server.pending() == 2; }));
  Collected<std::size_t> pending_when_acknowledged;
  server.set_key_filters({{kRequest, {"a"}}}, [&] { pending_when_acknowledged.add(server.pending()); });
  server.start_draining();
  ASSERT_TRUE(eventually([&] { return server.client().routing_acknowledged(); }));
  EXPECT_FALSE(server.drained());
  gate.open();
  serving.finish();
  EXPECT_THAT(pending_when_acknowledged.all(), ElementsAre(0));
  EXPECT_EQ(payloads_of(client.wait_for(2)), numbered(2));
}

TEST_F(ThreadedServer, ARecordIsConfirmedWhenItsRequestIsLetGoOf) {
  std::promise<RequestPtr> kept;
  start({}, [&](const RequestPtr& request) {
    request->no_response();
    if (request->mxmsg().message() == "bad") throw std::runtime_error("bad record");
    kept.set_value(request);
  });
  AnyClient producer(true, kClient);
  producer.connect_all(cluster);
  producer->set_delivery(kRequest, {.confirm = true, .retry_after = 1000, .timeout = kForever});
  producer.post(make(kRequest, "kept"));
  producer.post(make(kRequest, "bad"));
  EXPECT_THAT(producer.drops.await(1), ElementsAre(DropReason::FAILED));
  EXPECT_EQ(producer->unconfirmed(), 1U);
  kept.get_future().get().reset();
  EXPECT_THAT(producer.ends.await(2), ElementsAre(0, 1));
}

}  // namespace
}  // namespace sdk_test
