// What the clients and the servers make of a query's attempts: their deadlines, their one id, and repeats.
#include "test/client/servers.h"

namespace sdk_test {
namespace {

using backend::RequestPtr;

class Attempts : public ::testing::Test {
 protected:
  Attempts() { asker.connect_all(cluster.addresses(), kPatience); }

  // The first is held in the handler until the second has run out of time behind it.
  void ask_three(Gate& gate) {
    asker.query("first", kRequest, results.adder(), kPatience);
    ASSERT_TRUE(gate.await_arrivals());
    const ThreadedClient::Result late = asker.query_at_most_once(make(kRequest, "late"), kBrief);
    EXPECT_EQ(late.outcome, ThreadedClient::TIMED_OUT);
    EXPECT_EQ(late.attempts, 1U);
    // A round trip is allowed for, and a loaded host has long ones.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    gate.open();
    EXPECT_EQ(asker.query("last", kRequest, kPatience).outcome, ThreadedClient::REPLIED);
    EXPECT_THAT(handled.all(), ElementsAre("first", "last"));
  }

  Cluster cluster{kRules};
  Collected<ThreadedClient::Result> results;
  Collected<std::string> handled;
  ThreadedClient asker{kClient};
};

TEST_F(Attempts, APlainServerSkipsThoseThatAreLateAndKnowsTheTimeLeft) {
  Gate gate;
  PlainServer server(cluster.addresses(), kBackend);
  server.handler = [&](MultiplexerMessage& request) {
    handled.add(request.message());
    EXPECT_EQ(server.query_id(), request.id());
    EXPECT_THAT(server.time_left(), ::testing::AllOf(::testing::Gt(0), ::testing::Lt(kPatience + 1)));
    gate.pass();
    server.reply("", kReply);
  };
  server.connect();
  const Serving serving(server);
  ask_three(gate);
}

TEST_F(Attempts, AThreadedServerSkipsThoseThatBecameLateInItsQueue) {
  Gate gate;
  PoolServer server(cluster.addresses(), kBackend);
  server.handler = [&](const RequestPtr& request) {
    handled.add(request->mxmsg().message());
    EXPECT_GT(request->time_left(), 0);
    gate.pass();
    request->reply("", kReply);
  };
  server.connect();
  ask_three(gate);
}

TEST_F(Attempts, ASinkIsSparedThoseThatAreLate) {
  Gate gate;
  ThreadedClient backend(kBackend);
  backend.set_view_handler([&](const MessageView& request) {
    handled.add(std::string(request.payload));
    gate.pass();
    backend.reply_view(request, "", kReply);
  });
  backend.connect_all(cluster.addresses(), kPatience);
  ask_three(gate);
}

TEST(RepeatedQuery, WaitsForTheReplyOfAHandlerThatStillHasTheFirstAttempt) {
  Cluster cluster(kRules, 2);
  Collected<RequestPtr> kept;
  PoolServer server(cluster.addresses(), kBackend, PoolServer::Options{.workers = 1});
  server.handler = [&](const RequestPtr& request) {
    request->mxmsg().message() == "keep" ? kept.add(request) : request->reply("", kReply);
  };
  server.connect();
  Collected<ThreadedClient::Result> results;
  ThreadedClient asker(kClient);
  asker.connect(cluster.address(0).first, cluster.address(0).second, kPatience);
  asker.query("keep", kRequest, results.adder(), kPatience);
  const RequestPtr first = kept.await(1).at(0);
  asker.connect(cluster.address(1).first, cluster.address(1).second, kPatience);
  asker.disconnect(cluster.address(0).first, cluster.address(0).second);
  // The search is answered before the first of these, and so the second is behind the repeat.
  for (int count = 0; count < 2; ++count) asker.query("", kRequest, kPatience).check();
  first->reply("once", kReply);
  const ThreadedClient::Result result = results.await(1).at(0);
  EXPECT_EQ(result.check().third->message(), "once");
  EXPECT_EQ(result.attempts, 2U);
  EXPECT_EQ(kept.size(), 1U);
}

TEST(RepeatedQuery, RunsAgainWhereTheHandlerLetTheFirstAttemptGoUnanswered) {
  Cluster cluster(kRules);
  Collected<std::uint64_t> ids;
  PoolServer server(cluster.addresses(), kBackend);
  server.handler = [&](const RequestPtr& request) {
    ids.add(request->query_id());
    ids.size() == 1 ? request->no_response() : request->reply("", kReply);
  };
  server.connect();
  SyncClient asker(kClient);
  asker.connect(cluster.address().first, cluster.address().second, kPatience);
  const std::uint64_t second = asker.query("", kRequest, 1).third->references();
  EXPECT_EQ(asker.last_query_attempts(), 2U);
  EXPECT_THAT(ids.all(), ElementsAre(::testing::Ne(second), ids.all().at(0)));
}

TEST(SilenceObserver, HearsOfAFrozenBrokerAndOfItsThaw) {
  Cluster cluster(kRules);
  Collected<bool> heard;
  ThreadedClient client(kClient);
  client.set_silence_observer([&](const ConnectionWrapper&, bool silent) { heard.add(silent); });
  client.connect_all(cluster.addresses(), kPatience);
  cluster.freeze(0);
  heard.await(1);
  cluster.thaw(0);
  EXPECT_THAT(heard.await(2), ElementsAre(true, false));
}

}  // namespace
}  // namespace sdk_test
