// BaseMultiplexerServer.
#include "test/client/servers.h"

namespace sdk_test {
namespace {

using mx::util::kwargs::Kwargs;

class Server : public ::testing::Test {
 protected:
  Server() { server.connect(); }

  Cluster cluster{kRules, 2};
  PlainServer server{cluster.addresses(), kBackend};
  TestClient client{{cluster.address(0)}, kClient};
};

TEST_F(Server, AReplyTakesItsDefaultsFromTheRequest) {
  server.handler = [&](MultiplexerMessage& request) {
    const std::string payload = "to " + request.message();
    const MultiplexerMessage whole = make(kReply, payload);
    server.notify_start();
    const std::any sent = server.send_message(request.message() == "fields"
                                                  ? Kwargs().set("message", &payload).set("type", std::uint32_t{kReply})
                                                  : Kwargs().set("message", &whole));
    EXPECT_TRUE(std::any_cast<ScheduledMessageTracker>(sent).is_sent());
  };
  const Serving serving(server);
  for (const std::string form : {"fields", "whole"}) {
    MultiplexerMessage request = make(kRequest, form);
    request.set_workflow("trace");
    std::uint64_t taker = 0;
    const auto result = client.client().query(request, kPatience, nullptr, [&](std::uint64_t id) { taker = id; });
    EXPECT_EQ(result.check().third->message(), "to " + form);
    EXPECT_EQ(result.reply.third->workflow(), "trace");
    EXPECT_EQ(taker, server.instance_id());
  }
  EXPECT_EQ(count_logged("neither a reply"), 0U);
}

TEST_F(Server, OutsideAHandlerAMessageIsRoutedByItsType) {
  FakePeer first({cluster.address(0)}, kConsumer), second({cluster.address(1)}, kConsumer);
  const Kwargs event = Kwargs().set("message", std::string("news")).set("type", std::uint32_t{kEvent});
  server.send_message(Kwargs(event).set("multiplexer", PlainServer::ALL).set("workflow", std::string("trace")));
  EXPECT_EQ(first.wait_for(1)[0].workflow(), "trace");
  EXPECT_EQ(second.wait_for(1)[0].references(), 0U);
  const ConnectionWrapper through = server.conn->connect("127.0.0.1", cluster.address(0).second);
  server.send_message(Kwargs(event).set("multiplexer", through).set("to", client.instance_id()));
  EXPECT_EQ(client.wait_for(1)[0].message(), "news");
  EXPECT_THROW(server.reply("", kReply), std::logic_error);
}

TEST_F(Server, WrongArgumentsAreRefused) {
  const MultiplexerMessage whole = make(kEvent);
  const Kwargs text = Kwargs().set("message", std::string());
  EXPECT_THROW(server.send_message(Kwargs().set("message", &whole).set("to", std::uint64_t{1})), std::invalid_argument);
  EXPECT_THROW(server.send_message(Kwargs().set("message", &whole).set("multiplexer", 3)), std::invalid_argument);
  EXPECT_THROW(server.send_message(Kwargs(text).set("tpye", std::uint32_t{kEvent})), std::invalid_argument);
  EXPECT_THROW(server.send_message(Kwargs(text).set("type", 303)), AssertionError);
  EXPECT_THROW(server.send_message(text), AssertionError);
}

TEST_F(Server, AHandlersExceptionIsReportedUnlessNobodyWaits) {
  server.handler = [&](MultiplexerMessage& request) {
    if (request.message() == "replied") server.reply("fine", kReply);
    if (request.message() == "declined") return server.report_error("no");
    throw std::runtime_error("broken");
  };
  const Serving serving(server);
  client.client().send_view({.type = kReply, .to = server.instance_id(), .references = 1});
  client.send("replied", kRequest);
  EXPECT_EQ(client.query("declined", kRequest).message(), "no");
  const MultiplexerMessage report = client.query("", kRequest);
  EXPECT_EQ(report.type(), kBackendError);
  EXPECT_EQ(report.message(), "broken");
  EXPECT_THAT(payloads_of(client.wait_for(1)), ElementsAre("fine"));
}

TEST_F(Server, OnHandlerExceptionMayEndTheServingEvenWithATimeout) {
  server.survives_exceptions = false;
  server.handler = [](MultiplexerMessage&) { throw OperationTimedOut(); };
  Serving serving(server);
  EXPECT_EQ(client.query("", kRequest).type(), kBackendError);
  EXPECT_THROW(serving.finish(), OperationTimedOut);
  EXPECT_TRUE(cluster.wait_for_peers(kBackend, 0));
}

TEST_F(Server, LoopIterHandlesOneMessageAndWarnsOfOneLeftUnanswered) {
  server.handler = [&](MultiplexerMessage& event) {
    if (event.message() == "quiet") server.no_response();
  };
  EXPECT_THROW(server.loop_iter(kBrief), OperationTimedOut);
  client.send("quiet", kRequest);
  client.send("forgotten", kRequest);
  server.loop_iter(kPatience);
  EXPECT_EQ(count_logged("neither a reply"), 0U);
  server.loop_iter(kPatience);
  EXPECT_EQ(count_logged("neither a reply"), 1U);
}

TEST_F(Server, ItAnswersPingsAndTheSearchesThatItsPolicyAllows) {
  const Serving serving(server);
  EXPECT_TRUE(answers_search(cluster, server.instance_id()));
  server.answers_searches = false;
  EXPECT_FALSE(answers_search(cluster, server.instance_id()));
  EXPECT_EQ(server.handled, 0U);
}

TEST_F(Server, ABrokerThatNeverAnswersHoldsUpNothing) {
  server.close();
  ASSERT_TRUE(cluster.wait_for_peers(kBackend, 0));
  cluster.freeze(1);
  PlainServer unconnected(backend::MultiplexerAddresses{cluster.address(1), cluster.address(0)}, kBackend);
  const Serving serving(unconnected);
  ASSERT_TRUE(eventually([&] { return cluster.peers(kBackend, 0) == 1; }));
  EXPECT_EQ(client.query("hello", kRequest).message(), "hello");
}

TEST_F(Server, ADrainEndsOnceEveryBrokerHasConfirmedEvenWithNoPoll) {
  Collected<std::size_t> handled_when_filtered;
  server.on_period = [&] {
    if (server.handled == 1 && server.conn->key_filters().empty()) {
      server.set_key_filters({{kRequest, {"a"}}}, [&] { handled_when_filtered.add(server.handled); });
    }
    if (handled_when_filtered.size() != 0) server.start_draining();
  };
  Serving serving(server, kForever, kForever);
  client.query("", kRequest);
  serving.finish();
  EXPECT_THAT(handled_when_filtered.all(), ElementsAre(1));
  EXPECT_EQ(server.conn, nullptr);
  EXPECT_EQ(server.dropped_while_closing(), 0U);
}

TEST_F(Server, ADrainEndsAtItsCapWhenABrokerDoesNotConfirm) {
  cluster.freeze(1);
  server.start_draining();
  server.serve_forever(kForever, kBrief);
  EXPECT_EQ(server.conn, nullptr);
}

TEST_F(Server, ALastResortServesThroughItsDrainUntilItSaysItIsDrained) {
  Routing routing = backend::direct_only_routing();
  routing.set_last_resort(true);
  server.set_drain_routing(routing);
  server.start_draining();
  server.may_leave = [&] { return server.handled == 3; };
  Serving serving(server, 0.01F, 0);
  for (const std::string& payload : numbered(3)) EXPECT_EQ(client.query(payload, kRequest).message(), payload);
  serving.finish();
}

TEST_F(Server, CloseRefusesWhatItReadAndShutsABorrowedClientDown) {
  SyncClient own(kConsumer);
  own.connect("127.0.0.1", cluster.address(0).second, kPatience);
  PlainServer borrower(&own);
  const std::uint64_t id = client.send("", kEvent);
  ASSERT_TRUE(eventually([&] { return own.queue(make(kToSlow)), own.has_incoming_messages(); }));
  borrower.close();
  EXPECT_EQ(parse_message<DeliveryError>(client.wait_for(1)[0]).packet_id(), id);
  EXPECT_FALSE(own.queue(make(kEvent)));
  EXPECT_THROW(borrower.loop_iter(), NotConnected);
}

TEST_F(Server, ItConfirmsAsItsHandlerReturnsOrThrows) {
  server.handler = [&](MultiplexerMessage& record) {
    if (record.message() == "1") throw std::runtime_error("bad record");
    server.no_response();
  };
  const Serving serving(server);
  AnyClient producer(true, kClient);
  producer.connect_all(cluster);
  producer->set_delivery(kRequest, {.batch = true, .max_delay = kBrief, .confirm = true, .retry_after = 1000});
  producer.post(make(kRequest, "0"));
  const std::uint64_t failed = producer.post(make(kRequest, "1"));
  EXPECT_THAT(producer.ends.await(2), ElementsAre(1, 0));
  EXPECT_THAT(producer.dropped_ids.all(), ElementsAre(failed));
}

}  // namespace
}  // namespace sdk_test
