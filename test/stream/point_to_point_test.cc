// The point-to-point semantics. The first two suites have one test for each event of its sending and receiving tables.
#include "StreamFrame.pb.h"
#include "proto/reserved.h"
#include "test/stream/with_broker.h"

namespace multiplexer::stream {
namespace {

// Plays one end by hand, frame by frame.
class HandPlayed : public testing::TestClient {
 public:
  using TestClient::TestClient;

  void say(std::uint64_t to, StreamFrame::Kind kind, std::uint64_t number, const std::string& data = "") {
    StreamFrame frame;
    frame.set_kind(kind);
    frame.set_connection(connection);
    frame.set_number(number);
    frame.set_data(data);
    frame.set_window_values(3);
    frame.set_window_bytes(1000);
    MultiplexerMessage message = client().new_message(300, frame.SerializeAsString());
    message.set_to(to);
    send(message);
  }

  std::vector<StreamFrame> heard(StreamFrame::Kind kind) const {
    std::vector<StreamFrame> frames;
    for (const std::string& payload : payloads()) {
      if (StreamFrame frame; frame.ParsePartialFromString(payload) && frame.kind() == kind) {
        frames.push_back(frame);
      }
    }
    return frames;
  }

  StreamFrame await(StreamFrame::Kind kind, std::size_t index = 0) const {
    EXPECT_TRUE(eventually([&] { return heard(kind).size() > index; }));
    return heard(kind).at(index);
  }

  void accept(const Exposed& channel) {
    connection = await(StreamFrame::OPEN).connection();
    say(channel.instance_id(), StreamFrame::ACCEPT, 0);
  }

  void open(Watcher& watcher) {
    say(watcher.stream.instance_id(), StreamFrame::OPEN, 0);
    await(StreamFrame::ACCEPT);
  }

  std::uint64_t connection = 7;
};

using PointToPointSending = WithBroker<Semantics::POINT_TO_POINT>;
using PointToPointReceiving = PointToPointSending;
using PointToPoint = PointToPointSending;

TEST_F(PointToPointSending, ExposeConnectsToThatInstanceAloneAndTellsTheState) {
  Watcher other(in);
  Watcher chosen(in);
  out.to = chosen.stream.instance_id();
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  ASSERT_TRUE(states.gets(1));
  EXPECT_EQ(states.values()[0].peer, out.to);
  EXPECT_EQ(other.states.count(), 1U);
}

TEST_F(PointToPointSending, NextSendsNumberedValuesAsFarAsTheCreditGoes) {
  HandPlayed consumer(cluster, RECEIVER);
  out.close_timeout = 0;
  const Exposed channel = expose(source.observable(), out);
  push(0, 10);
  consumer.accept(channel);
  EXPECT_EQ(consumer.await(StreamFrame::ALIVE).number(), 3U);
  EXPECT_EQ(consumer.heard(StreamFrame::NEXT).size(), 3U);
  consumer.say(channel.instance_id(), StreamFrame::CREDIT, 2);
  const StreamFrame fifth = consumer.await(StreamFrame::NEXT, 4);
  EXPECT_EQ(fifth.number(), 4U);
  EXPECT_EQ(fifth.data(), "4");
  EXPECT_EQ(channel.pending(), 8U);
}

TEST_F(PointToPointSending, ErrorIsSentBehindTheValuesThenClosesAndCompletesTheState) {
  Watcher watcher(in);
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  push(0, 100);
  source.on_error(std::make_exception_ptr(std::runtime_error("broken")));
  EXPECT_TRUE(states.completes());
  EXPECT_EQ(watcher.values.values(), numbers(0, 100));
  EXPECT_EQ(watcher.values.error_text(), "broken");
  EXPECT_TRUE(cluster.wait_for_peers(SENDER, 0));
}

TEST_F(PointToPointSending, CompletedClosesBehindTheValuesAndCompletesTheState) {
  in.capacity = 8;
  Watcher watcher(in);
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  push(0, 2000);
  source.on_completed();
  EXPECT_TRUE(states.completes());
  EXPECT_EQ(watcher.values.values(), numbers(0, 2000));
  EXPECT_TRUE(watcher.values.completed());
  EXPECT_TRUE(cluster.wait_for_peers(SENDER, 0));
}

TEST_F(PointToPointSending, NetworkErrorClosesAndFailsTheStateAndNothingResumes) {
  Watcher watcher(in);
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  ASSERT_TRUE(states.gets(1));
  crash_and_outlast_reconnects([&] { EXPECT_TRUE(states.fails_with(Reason::CONNECTION_LOST)); });
  EXPECT_TRUE(states.can_retry());
  EXPECT_EQ(cluster.peers(SENDER), 0U);
}

TEST_F(PointToPointSending, SubscribeGivesTheLastStateOrAfterAnErrorConnectsAndSendsWhatIsPending) {
  Watcher before(in);
  const Exposed channel = expose(source.observable(), out);
  States first(channel.state());
  push(0, 10);
  ASSERT_TRUE(eventually([&] { return channel.pending() == 0; }));
  EXPECT_TRUE(States(channel.state()).gets(1));
  cluster.kill(0);
  push(10, 20);
  source.on_completed();
  ASSERT_TRUE(first.ends());
  cluster.start(0);
  Watcher after(in);
  States second(channel.state());
  EXPECT_TRUE(second.completes());
  EXPECT_EQ(second.values().at(0).position, 10U);
  EXPECT_EQ(after.states.values().at(1).position, 10U);
  EXPECT_EQ(before.values.values(), numbers(0, 10));
  EXPECT_EQ(after.values.values(), numbers(10, 20));
}

TEST_F(PointToPointReceiving, ConnectIsAcceptedOnceAndToldOnTheState) {
  Watcher watcher(in);
  EXPECT_EQ(watcher.states.values().at(0).phase, ChannelState::Phase::LISTENING);
  HandPlayed first(cluster, SENDER);
  HandPlayed second(cluster, SENDER);
  first.open(watcher);
  second.say(watcher.stream.instance_id(), StreamFrame::OPEN, 0);
  second.await(StreamFrame::RESET);
  ASSERT_EQ(watcher.states.count(), 2U);
  EXPECT_EQ(watcher.states.values()[1].phase, ChannelState::Phase::CONNECTED);
  EXPECT_EQ(watcher.states.values()[1].peer, first.instance_id());
  first.say(watcher.stream.instance_id(), StreamFrame::COMPLETED, 0);
}

TEST_F(PointToPointReceiving, ReceiveGivesTheValueAndOnlyThenReturnsItsCredit) {
  Gate gate;
  std::atomic<bool> in_observer = false;
  Watcher watcher(in, [&, wait = gate.waiter()](const std::string& value) {
    in_observer = true;
    wait(value);
  });
  HandPlayed exposer(cluster, SENDER);
  exposer.open(watcher);
  exposer.say(watcher.stream.instance_id(), StreamFrame::NEXT, 0, "value");
  const auto credited = [&] {
    const auto credits = exposer.heard(StreamFrame::CREDIT);
    return !credits.empty() && credits.back().number() == 1;
  };
  EXPECT_TRUE(eventually([&] { return in_observer.load(); }));
  // The consumer's io thread answers this behind any credit that was sent before.
  MultiplexerMessage ping = exposer.client().new_message(mx::proto::message_type::kPing);
  ping.set_to(watcher.stream.instance_id());
  EXPECT_NO_THROW(exposer.query(ping));
  EXPECT_FALSE(credited());
  gate.open();
  EXPECT_TRUE(eventually(credited));
  EXPECT_EQ(watcher.values.values(), std::vector<std::string>{"value"});
  exposer.say(watcher.stream.instance_id(), StreamFrame::COMPLETED, 1);
}

TEST_F(PointToPointReceiving, ReceivedErrorFailsTheValuesAndCompletesTheState) {
  Watcher watcher(in);
  HandPlayed exposer(cluster, SENDER);
  exposer.open(watcher);
  exposer.say(watcher.stream.instance_id(), StreamFrame::FAILED, 0, "two\nlines");
  EXPECT_TRUE(watcher.states.completes());
  EXPECT_TRUE(watcher.values.remote_error());
  EXPECT_EQ(watcher.values.error_text(), "two\\nlines");
}

TEST_F(PointToPointReceiving, NetworkErrorClosesAndFailsTheStateAlone) {
  Watcher watcher(in);
  const Exposed channel = expose(source.observable(), out);
  ASSERT_TRUE(watcher.states.gets(2));
  cluster.kill(0);
  EXPECT_TRUE(watcher.states.fails_with(Reason::CONNECTION_LOST));
  EXPECT_TRUE(watcher.stream.wait(60));
  EXPECT_FALSE(watcher.values.ended());
}

TEST_F(PointToPointReceiving, CloseCompletesTheValuesAndTheState) {
  Watcher watcher(in);
  HandPlayed exposer(cluster, SENDER);
  exposer.open(watcher);
  exposer.say(watcher.stream.instance_id(), StreamFrame::COMPLETED, 0);
  EXPECT_TRUE(watcher.states.completes());
  EXPECT_TRUE(watcher.values.completed());
  EXPECT_EQ(exposer.await(StreamFrame::CLOSED).number(), 0U);
}

TEST_F(PointToPointReceiving, SubscribeGivesTheLastStateAndNeverReconnects) {
  Watcher watcher(in);
  auto exposer = std::make_unique<HandPlayed>(cluster, SENDER);
  exposer->open(watcher);
  ASSERT_TRUE(watcher.states.gets(2));
  States late(watcher.stream.state());
  ASSERT_TRUE(late.gets(1));
  EXPECT_EQ(late.values()[0].peer, exposer->instance_id());
  exposer.reset();
  ASSERT_TRUE(watcher.states.fails_with(Reason::PEER_GONE));
  States retried(retry(watcher.stream.state()));
  EXPECT_TRUE(retried.fails_with(Reason::PEER_GONE));
  EXPECT_FALSE(retried.can_retry());
  EXPECT_TRUE(cluster.wait_for_peers(RECEIVER, 0));
}

TEST_F(PointToPoint, GapIsAnErrorOnBothStreamsWhicheverFrameShowsIt) {
  for (const auto kind : {StreamFrame::NEXT, StreamFrame::ALIVE, StreamFrame::COMPLETED, StreamFrame::FAILED}) {
    Watcher watcher(in);
    HandPlayed exposer(cluster, SENDER);
    exposer.open(watcher);
    exposer.say(watcher.stream.instance_id(), StreamFrame::NEXT, 0, "0");
    exposer.say(watcher.stream.instance_id(), kind, 2, "2");
    EXPECT_TRUE(watcher.values.fails_with(Reason::GAP));
    EXPECT_TRUE(watcher.states.fails_with(Reason::GAP));
    EXPECT_EQ(watcher.values.values(), numbers(0, 1));
    EXPECT_EQ(exposer.await(StreamFrame::RESET).number(), 1U);
  }
}

TEST_F(PointToPoint, SlowConsumerHoldsUpTheSourceAtTheCapacity) {
  in.capacity = 4;
  out.capacity = 8;
  Gate gate;
  Watcher watcher(in, gate.waiter());
  const Exposed channel = expose(source.observable(), out);
  std::atomic<int> greatest_lead = 0;  // of the source over the observer
  auto pushing = std::async(std::launch::async, [&] {
    for (int pushed = 1; pushed <= 100; ++pushed) {
      push(pushed - 1, pushed);
      greatest_lead = std::max(greatest_lead.load(), pushed - static_cast<int>(watcher.values.count()));
    }
  });
  EXPECT_TRUE(eventually([&] { return greatest_lead >= 8; }));
  gate.open();
  pushing.get();
  EXPECT_EQ(greatest_lead, 8);
  ASSERT_TRUE(watcher.values.gets(100));
  EXPECT_EQ(watcher.values.values(), numbers(0, 100));
}

TEST_F(PointToPoint, DisposedConsumerHandsOverToTheNextWithNoLossAndNoRepeat) {
  constexpr int COUNT = 3000;
  in.capacity = out.capacity = 16;
  const Exposed channel = expose(source.observable(), out);
  States states(retry(channel.state()));
  auto pushing = std::async(std::launch::async, [&] {
    push(0, COUNT);
    source.on_completed();
  });
  std::vector<std::string> got;
  for (bool completed = false; !completed;) {
    Watcher watcher(in);
    ASSERT_TRUE(eventually([&] { return watcher.values.count() >= 500 || watcher.values.ended(); }));
    watcher.values.dispose();
    EXPECT_TRUE(watcher.states.completed());
    const std::vector<std::string> part = watcher.values.values();
    got.insert(got.end(), part.begin(), part.end());
    completed = watcher.values.completed();
  }
  EXPECT_EQ(got, numbers(0, COUNT));
  EXPECT_TRUE(states.completes());
}

TEST_F(PointToPoint, ConsumerThatVanishesOrOverpaysFailsTheExposer) {
  for (const bool vanishes : {true, false}) {
    auto consumer = std::make_unique<HandPlayed>(cluster, RECEIVER);
    const Exposed channel = expose(Subject<std::string>().observable(), out);
    States states(channel.state());
    consumer->accept(channel);
    ASSERT_TRUE(states.gets(1));
    vanishes ? consumer.reset() : consumer->say(channel.instance_id(), StreamFrame::CREDIT, 5);
    EXPECT_TRUE(states.fails_with(Reason::PEER_GONE));
  }
}

TEST_F(PointToPoint, NoConsumerIsAnErrorThatCanBeRetried) {
  out.connect_timeout = 0.2;
  const Exposed channel = expose(source.observable(), out);
  std::atomic<bool> no_peer = false;
  States states(retry(channel.state(),
                      [&](const ChannelError& error) { no_peer = no_peer || error.reason() == Reason::NO_PEER; }));
  EXPECT_TRUE(eventually([&] { return no_peer.load(); }));
}

TEST_F(PointToPoint, ExposerClosedEarlyNeverLooksCompleted) {
  Watcher watcher(in);
  {
    const Exposed channel = expose(source.observable(), out);
    push(0, 5);
  }
  EXPECT_EQ(watcher.values.values(), numbers(0, 5));
  EXPECT_EQ(watcher.values.error_text(), "the exposer was closed before its source ended");
}

TEST_F(PointToPoint, ValueThatDoesNotParseEndsTheStreamAtBothEnds) {
  const auto stream = consume<WelcomeMessage>(in);
  Recorder<WelcomeMessage> values(stream);
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  source.on_next("\xff");
  EXPECT_TRUE(values.fails_with(Reason::BAD_VALUE));
  ASSERT_TRUE(states.fails_with(Reason::PEER_GONE));
  EXPECT_NE(states.error_text()->find("no valid multiplexer.WelcomeMessage"), std::string::npos);
  EXPECT_EQ(channel.pending(), 0U);
}

TEST_F(PointToPoint, ExposerFindsTheBrokerThatHasTheConsumerAndOutlivesTheOther) {
  testing::Cluster other(RULES);
  out.brokers.insert(out.brokers.begin(), other.address());
  Watcher watcher(in);
  const Exposed channel = expose(source.observable(), out);
  States states(channel.state());
  push(0, 100);
  ASSERT_TRUE(watcher.values.gets(100));
  other.kill(0);
  push(100, 200);
  source.on_completed();
  EXPECT_TRUE(states.completes());
  EXPECT_EQ(watcher.values.values(), numbers(0, 200));
}

TEST_F(PointToPoint, KeyChoosesAmongTheListeningConsumers) {
  in.key = "other";
  Watcher other(in);
  in.key = out.key = "mine";
  Watcher mine(in);
  const Exposed channel = expose(source.observable(), out);
  push(0, 3);
  EXPECT_TRUE(mine.values.gets(3));
  EXPECT_EQ(other.states.count(), 1U);
}

TEST_F(PointToPoint, ValuesLargerThanTheWindowCrossAndThoseOverTheLimitAreRefused) {
  in.capacity_bytes = out.capacity_bytes = 1000;
  Watcher watcher(in);
  const Exposed channel = expose(source.observable(), out);
  const std::vector<std::string> values{std::string(1'000'000, 'a'), "", std::string(1'000'000, 'b')};
  for (const std::string& value : values) {
    source.on_next(value);
  }
  EXPECT_THROW(source.on_next(std::string(MAX_VALUE_SIZE + 1, 'c')), std::length_error);
  source.on_completed();
  EXPECT_TRUE(watcher.values.completes());
  EXPECT_TRUE(watcher.values.values() == values);
}

TEST_F(PointToPoint, SourceThatRunsInsideSubscribeIsSentWhole) {
  out.capacity = 4;
  Watcher watcher(in);
  const Observable<std::string> cold([](const ObserverPtr<std::string>& observer) {
    for (const std::string& number : numbers(0, 100)) {
      observer->on_next(number);
    }
    observer->on_completed();
    return Subscription();
  });
  EXPECT_TRUE(expose(cold, out).wait(60));
  EXPECT_EQ(watcher.values.values(), numbers(0, 100));
}

TEST_F(PointToPoint, SourceThatRunsInsideSubscribeGetsTheErrorThatNobodyCanRetry) {
  out.capacity = 4;
  out.connect_timeout = out.close_timeout = 0.05;
  const Observable<std::string> endless([](const ObserverPtr<std::string>& observer) -> Subscription {
    while (true) {
      observer->on_next("more");
    }
  });
  EXPECT_THROW(static_cast<void>(expose(endless, out)), ChannelError);
}

}  // namespace
}  // namespace multiplexer::stream
