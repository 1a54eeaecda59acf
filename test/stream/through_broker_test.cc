// The broker semantics. The first two suites have one test for each event of its sending and receiving tables.
#include <set>

#include "test/stream/with_broker.h"

namespace multiplexer::stream {
namespace {

using BrokerSending = WithBroker<Semantics::BROKER>;
using BrokerReceiving = BrokerSending;
using ThroughBroker = BrokerSending;
using testing::FakePeer;
using testing::TestClient;

TEST_F(BrokerSending, ExposeConnectsAndTellsTheState) {
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  ASSERT_TRUE(states.gets(1));
  EXPECT_EQ(states.values()[0].brokers, 1U);
  EXPECT_TRUE(cluster.wait_for_peers(SENDER, 1));
}

TEST_F(BrokerSending, NextSendsOnePlainMessageWithTheTypeAndKey) {
  FakePeer receiver(cluster, RECEIVER);
  out.key = "k";
  const Exposed channel = expose(source.observable(), out);
  source.on_next(std::string("a\0\xff", 3));
  const MultiplexerMessage message = receiver.wait_for(1).at(0);
  EXPECT_EQ(message.message(), std::string("a\0\xff", 3));
  EXPECT_EQ(message.type(), JOB);
  EXPECT_EQ(message.key(), "k");
  EXPECT_EQ(message.sender(), channel.instance_id());
}

TEST_F(BrokerSending, ErrorClosesAndCompletesTheStateAndNoConsumerHearsIt) {
  Watcher watcher(in);
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  push(0, 3);
  source.on_error(std::make_exception_ptr(std::runtime_error("broken")));
  EXPECT_TRUE(states.completes());
  EXPECT_TRUE(cluster.wait_for_peers(SENDER, 0));
  watcher.values.dispose();
  EXPECT_EQ(watcher.values.values(), numbers(0, 3));
  EXPECT_FALSE(watcher.values.ended());
}

TEST_F(BrokerSending, CompletedClosesAndCompletesTheStateAndNoConsumerHearsIt) {
  Watcher watcher(in);
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  push(0, 3000);
  source.on_completed();
  EXPECT_TRUE(states.completes());
  EXPECT_TRUE(cluster.wait_for_peers(SENDER, 0));
  watcher.values.dispose();
  EXPECT_EQ(watcher.values.values(), numbers(0, 3000));
  EXPECT_FALSE(watcher.values.ended());
}

TEST_F(BrokerSending, BrokerErrorClosesAndFailsTheState) {
  out.reconnect = Reconnect::ON_SUBSCRIBE;
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  ASSERT_TRUE(states.gets(1));
  crash_and_outlast_reconnects([&] { EXPECT_TRUE(states.fails_with(Reason::CONNECTION_LOST)); });
  EXPECT_TRUE(states.can_retry());
  EXPECT_EQ(cluster.peers(SENDER), 0U);
}

TEST_F(BrokerSending, SubscribeGivesTheLastStateOrAfterAnErrorConnectsAndSendsWhatIsPending) {
  out.reconnect = Reconnect::ON_SUBSCRIBE;
  const Exposed channel = expose(source.observable(), out);
  States first(channel.state());
  ASSERT_TRUE(first.gets(1));
  EXPECT_TRUE(States(channel.state()).gets(1));
  cluster.kill(0);
  ASSERT_TRUE(first.ends());
  push(0, 100);
  EXPECT_EQ(channel.pending(), 100U);
  cluster.start(0);
  Watcher watcher(in);
  States second(channel.state());
  ASSERT_TRUE(second.gets(1));
  EXPECT_EQ(second.values()[0].generation, 1U);
  ASSERT_TRUE(watcher.values.gets(100));
  EXPECT_EQ(watcher.values.values(), numbers(0, 100));
}

TEST_F(BrokerReceiving, ConsumeConnectsOnceItIsSubscribedToAndTellsTheState) {
  const auto stream = consume(in);
  States states(stream.state());
  // A peer that began to connect later finds no consumer.
  EXPECT_THROW(TestClient(cluster, SENDER).query("", JOB), OperationFailed);
  EXPECT_EQ(states.count(), 0U);
  Values values(stream);
  EXPECT_TRUE(states.gets(1));
  EXPECT_TRUE(cluster.wait_for_peers(RECEIVER, 1));
  EXPECT_THROW(Values{stream}, std::logic_error);
  values.dispose();
  EXPECT_TRUE(states.completed());
  EXPECT_TRUE(cluster.wait_for_peers(RECEIVER, 0));
}

TEST_F(BrokerReceiving, ReceiveGivesTheValue) {
  Watcher watcher(in);
  TestClient(cluster, SENDER).send("plain", JOB);
  ASSERT_TRUE(watcher.values.gets(1));
  EXPECT_EQ(watcher.values.values()[0], "plain");
}

TEST_F(BrokerReceiving, BrokerErrorClosesAndFailsTheStateButNotTheValues) {
  in.reconnect = Reconnect::ON_SUBSCRIBE;
  Watcher watcher(in);
  crash_and_outlast_reconnects([&] { EXPECT_TRUE(watcher.states.fails_with(Reason::CONNECTION_LOST)); });
  EXPECT_EQ(cluster.peers(RECEIVER), 0U);
  watcher.values.dispose();
  EXPECT_FALSE(watcher.values.ended());
}

TEST_F(BrokerReceiving, SubscribeGivesTheLastStateOrAfterAnErrorConnects) {
  in.reconnect = Reconnect::ON_SUBSCRIBE;
  Watcher watcher(in);
  EXPECT_TRUE(States(watcher.stream.state()).gets(1));
  cluster.restart(0);
  ASSERT_TRUE(watcher.states.ends());
  ASSERT_TRUE(States(watcher.stream.state()).gets(1));
  TestClient(cluster, SENDER).send("again", JOB);
  EXPECT_TRUE(watcher.values.gets(1));
}

TEST_F(ThroughBroker, IgnoredStateStillReconnectsAndConfirmedValuesOutliveACrash) {
  out.confirm = true;
  Values values(consume(in));
  const Exposed channel = expose(source.observable(), out);
  push(0, 1);
  ASSERT_TRUE(values.gets(1));
  cluster.kill(0);
  push(1, 50);
  source.on_completed();
  cluster.start(0);
  ASSERT_TRUE(channel.wait(60));
  const std::vector<std::string> got = values.values();
  EXPECT_EQ(std::set(got.begin(), got.end()).size(), 50U);
}

TEST_F(ThroughBroker, BrokerThatDiesWithTheLastValuesFailsTheState) {
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  ASSERT_TRUE(states.gets(1));
  cluster.freeze(0);
  push(0, 3);
  source.on_completed();
  ASSERT_TRUE(eventually([&] { return channel.pending() == 0; }));
  EXPECT_FALSE(channel.wait(0));
  cluster.kill(0);
  EXPECT_TRUE(states.fails_with(Reason::CONNECTION_LOST));
}

TEST_F(ThroughBroker, UnreachableBrokerIsAnErrorThatRetryGetsPast) {
  cluster.stop(0);
  out.connect_timeout = 0.1;
  out.reconnect = Reconnect::ON_SUBSCRIBE;
  const Exposed channel = expose(source.observable(), out);
  std::atomic<int> errors = 0;
  States states(retry(channel.state(),
                      [&](const ChannelError& error) { errors += error.reason() == Reason::UNREACHABLE ? 1 : 0; }));
  ASSERT_TRUE(eventually([&] { return errors >= 2; }));
  cluster.start(0);
  EXPECT_TRUE(states.gets(1));
}

TEST_F(ThroughBroker, DisposingGivesAllThatWasRoutedAndLeavesTheRestToAnotherConsumer) {
  in.capacity = 4;
  Gate gate;
  Watcher slow(in, gate.waiter());
  {
    const Exposed channel = expose(source.observable(), out);
    push(0, 500);
  }
  auto disposal = std::async(std::launch::async, [&] { slow.values.dispose(); });
  gate.open();
  disposal.get();
  EXPECT_EQ(slow.values.values(), numbers(0, 500));
  EXPECT_TRUE(slow.states.completed());
  Watcher next(in);
  TestClient(cluster, SENDER).send("rest", JOB);
  EXPECT_TRUE(next.values.gets(1));
}

TEST_F(ThroughBroker, DisposingInsideTheObserverLosesNothingEither) {
  Gate gate;
  std::unique_ptr<Watcher> watcher;
  watcher = std::make_unique<Watcher>(in, [&, wait = gate.waiter()](const std::string& value) {
    wait(value);
    watcher->values.dispose();
  });
  {
    const Exposed channel = expose(source.observable(), out);
    push(0, 100);
  }
  gate.open();
  ASSERT_TRUE(watcher->stream.wait(60));
  EXPECT_EQ(watcher->values.values(), numbers(0, 100));
}

TEST_F(ThroughBroker, TwoConsumersShareNothing) {
  Watcher first(in);
  Watcher second(in);
  const Exposed channel = expose(source.observable(), out);
  push(0, 100);
  ASSERT_TRUE(eventually([&] { return first.values.count() + second.values.count() >= 100; }));
  EXPECT_EQ(first.values.count(), 50U);
  EXPECT_EQ(second.values.count(), 50U);
}

TEST_F(ThroughBroker, KeyChoosesTheConsumerAndValuesThatReachNobodyAreCounted) {
  in.type = out.type = NEWS;
  in.key = "a.c";
  Watcher watcher(in);
  for (const std::string key : {"abc", "a.c"}) {
    out.key = key;
    Subject<std::string> keyed;
    const Exposed channel = expose(keyed.observable(), out);
    States states(channel.state());
    keyed.on_next(key);
    keyed.on_completed();
    ASSERT_TRUE(states.completes());
    EXPECT_EQ(states.values().back().lost, key == "abc" ? 1U : 0U);
  }
  watcher.values.dispose();
  EXPECT_EQ(watcher.values.values(), std::vector<std::string>{"a.c"});
}

TEST_F(ThroughBroker, ProtobufValuesCrossAndBadOnesAreCountedOnTheState) {
  const auto stream = consume<WelcomeMessage>(in);
  States states(stream.state());
  Recorder<WelcomeMessage> values(stream);
  ASSERT_TRUE(states.gets(1));
  TestClient(cluster, SENDER).send("\xff not protobuf", JOB);
  ASSERT_TRUE(states.gets(2));
  EXPECT_EQ(states.values()[1].lost, 1U);
  Subject<WelcomeMessage> typed;
  const Exposed channel = expose(typed.observable(), out);
  WelcomeMessage value;
  EXPECT_THROW(typed.on_next(value), std::invalid_argument);
  value.set_type(7);
  value.set_id(8);
  typed.on_next(value);
  ASSERT_TRUE(values.gets(1));
  EXPECT_EQ(values.values()[0].id(), 8U);
  EXPECT_FALSE(values.ended());
}

TEST_F(ThroughBroker, SourceWaitsAtTheCapacityAndClosingReportsWhatCouldNotGo) {
  cluster.stop(0);
  out.capacity = 10;
  out.close_timeout = 0.05;
  Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  std::atomic<bool> closing = false;
  auto waited_for_the_close = std::async(std::launch::async, [&] { return push(0, 11), closing.load(); });
  ASSERT_TRUE(eventually([&] { return channel.pending() >= 10; }));
  closing = true;
  channel.close();
  EXPECT_TRUE(waited_for_the_close.get());
  EXPECT_TRUE(states.fails_with(Reason::UNFINISHED));
  EXPECT_FALSE(states.can_retry());
}

TEST_F(ThroughBroker, SenselessRoutesAreRefused) {
  const std::vector<std::function<void(Route&)>> mistakes = {
      [](Route& route) { route.brokers.clear(); },
      [](Route& route) { route.peer_type = 0; },
      [](Route& route) { route.type = 99; },
      [](Route& route) { route.key = std::string(257, 'k'); },
      [](Route& route) { route.capacity = 0; },
      [](Route& route) { route.connect_timeout = 0; },
      [](Route& route) { route.client.max_held_bytes = 1; },
      [](Route& route) { route.to = 1; },
      [](Route& route) { route.semantics = Semantics::POINT_TO_POINT, route.confirm = true; },
  };
  for (const auto& mistake : mistakes) {
    Route route = out;
    mistake(route);
    EXPECT_THROW(static_cast<void>(expose(source.observable(), route)), std::invalid_argument);
    EXPECT_THROW(static_cast<void>(consume(route)), std::invalid_argument);
  }
}

}  // namespace
}  // namespace multiplexer::stream
