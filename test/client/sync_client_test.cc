// What only SyncClient has: trackers, scheduling, receiving, and its rules for threads and callbacks.
#include <cmath>

#include "multiplexer/backend/server.h"
#include "test/client/support.h"

namespace sdk_test {
namespace {

class Sync : public ::testing::Test {
 protected:
  ConnectionWrapper connect(std::size_t broker = 0) {
    return client.connect("127.0.0.1", cluster.address(broker).second, kPatience);
  }

  // Returns once the client has read `count` broadcasts, and received none.
  void read_broadcasts(std::size_t count) {
    FakePeer witness(cluster, kConsumer);
    TestClient producer({cluster.address(0)}, kClient);
    for (const std::string& payload : numbered(count)) producer.client().send(make(kBroadcast, payload));
    witness.wait_for(count);
    ASSERT_TRUE(eventually([&] {
      client.queue(make(kToSlow));
      return client.has_incoming_messages();
    }));
  }

  // On epoll, a killed broker's connections have all ended by the time it has.
  Cluster cluster{{.rules = kRules, .brokers = 2, .flags = {"--transport", "epoll"}}};
  SyncClient client{kConsumer};
};

TEST(SyncAlone, WithNothingOnItsWayAWaitGivesUpAtOnce) {
  SyncClient client(kClient);
  const auto tracker = client.queue(make(kEvent), kForever);
  EXPECT_FALSE(client.flush_all(kForever));
  client.flush(tracker, kForever);
  EXPECT_TRUE(tracker.in_queue());
  EXPECT_THROW(client.send(make(kEvent), kForever), SyncClient::NotConnected);
  EXPECT_EQ(client.dropped(), 1U);
  EXPECT_THROW(client.query("", kRequest, kForever), SyncClient::NotConnected);
  EXPECT_THROW(client.receive_message(), SyncClient::NotConnected);
  for (const float timeout : {0.0F, NAN, kBrief}) {
    EXPECT_THROW(client.receive_message(timeout), SyncClient::OperationTimedOut);
    EXPECT_THROW(client.schedule_one(make(kEvent), ConnectionWrapper(), timeout), SyncClient::NotConnected);
  }
  EXPECT_FALSE(client.schedule_one(make(kEvent)));
  EXPECT_EQ(client.schedule_all(make(kEvent)), 0U);
  EXPECT_EQ(client.dropped(), 1U);
  client.shutdown(kForever);
  EXPECT_TRUE(tracker.is_lost());
  EXPECT_TRUE(client.queue(make(kEvent)) == nullptr);
}

TEST_F(Sync, AQueuedMessageIsWrittenInsideTheCallAndDoneComesInALaterOne) {
  connect();
  Collected<unsigned> ends;
  const auto tracker = client.queue(make(kEvent, "to myself"), kPatience, nullptr, ends.adder());
  EXPECT_TRUE(tracker.is_sent());
  EXPECT_EQ(ends.size(), 0U);
  const auto [message, connection] = client.receive_message(kPatience);
  EXPECT_THAT(ends.all(), ElementsAre(1));
  EXPECT_NE(message->id(), 0U);
  EXPECT_EQ(message->sender(), client.instance_id());
  EXPECT_EQ(connection.target(), cluster.address(0));
}

TEST_F(Sync, ABurstIsWrittenWhenItEnds) {
  connect();
  ScheduledMessageTracker tracker;
  {
    const SyncClient::Burst burst(client);
    tracker = client.queue(make(kEvent));
    EXPECT_TRUE(tracker.in_queue());
  }
  EXPECT_TRUE(tracker.is_sent());
}

TEST_F(Sync, AFrameIsSentAsItIs) {
  const ConnectionWrapper connection = connect();
  MultiplexerMessage message = client.new_message(kEvent, "framed");
  client.schedule_one(RawMessage::FromMessage(message), connection);
  EXPECT_EQ(client.read_raw_message(kPatience).first->get_message(), message.SerializeAsString());
  message.set_id(client.random64());
  std::string bytes = message.SerializeAsString();
  client.queue_all(std::shared_ptr<const RawMessage>(new RawMessage(&bytes, message.id(), message.type())));
  EXPECT_EQ(client.receive_raw_message(kPatience).third->id(), message.id());
  bytes = "not a message";
  EXPECT_THROW(client.queue(std::make_shared<RawMessage>(&bytes, 1, kEvent)), std::invalid_argument);
}

TEST_F(Sync, SendReturnsTheConnectionThatWroteAndReplacesOneThatIsGone) {
  const ConnectionWrapper first = connect(0), second = connect(1);
  for (int round = 0; round < 3; ++round) EXPECT_EQ(client.send(make(kToSlow), first), first);
  cluster.kill(0);
  EXPECT_EQ(client.send(make(kToSlow), first), second);
  EXPECT_FALSE(first);
  EXPECT_TRUE(client.schedule_one(make(kToSlow), first).is_sent());
  EXPECT_THROW(client.send(make(kToSlow), kPatience, std::make_shared<Lane>(first, true)), NotConnected);
}

TEST_F(Sync, SendAfterABrokersRestartCostsTheReconnectAndNotTheEvent) {
  connect();
  cluster.kill(0);
  EXPECT_THROW(client.send(make(kEvent, "lost"), kBrief), NotConnected);
  EXPECT_THROW(client.receive_message(kBrief), OperationTimedOut);
  cluster.start(0);
  client.send(make(kEvent, "kept"), kPatience);
  EXPECT_EQ(client.receive_message(kPatience).first->message(), "kept");
}

TEST_F(Sync, UnreadBytesDoNotHideABrokersDeath) {
  connect();
  FakePeer witness(cluster, kConsumer);
  TestClient producer({cluster.address(0)}, kClient);
  for (std::size_t count = 1; count <= 2; ++count) {  // the second shows that the first's turn has ended
    producer.send("", kBroadcast);
    witness.wait_for(count);
  }
  cluster.kill(0);
  EXPECT_THROW(client.send(make(kEvent, "lost"), kBrief), NotConnected);
}

TEST_F(Sync, FlushSeesABrokersDeathBeforeItWritesABatch) {
  connect();
  client.set_delivery(kEvent, {.batch = true, .max_delay = 100, .timeout = kForever});
  const auto tracker = client.queue(make(kEvent));
  cluster.kill(0);
  EXPECT_FALSE(client.flush_all(kBrief));
  EXPECT_TRUE(tracker.in_queue());
}

TEST(SyncAlone, FlushFailsForABatchThatIsOverdue) {
  SyncClient client(kClient);
  client.set_delivery(kEvent, {.batch = true, .max_delay = 0.001F, .timeout = 0.002F});
  client.queue(make(kEvent));
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_FALSE(client.flush_all(kForever));
}

TEST_F(Sync, WhatFollowsTheReplyInOneReadIsReceived) {
  connect();
  ThreadedClient backend(kBackend);
  backend.set_view_handler([&](const MessageView& request) {
    backend.send_view({.type = kReply, .payload = "first", .to = request.sender});  // the next two share a write
    backend.reply_view(request, "", kReply);
    backend.send_view({.type = kReply, .payload = "follow-up", .to = request.sender});
  });
  ASSERT_TRUE(backend.connect("127.0.0.1", cluster.address(0).second, kPatience));
  for (int round = 0; round < 20; ++round) {
    client.query("", kRequest, kPatience);
    ASSERT_EQ(client.receive_message(kPatience).first->message(), "first");
    ASSERT_EQ(client.receive_message(kPatience).first->message(), "follow-up");
  }
}

TEST_F(Sync, CallbackMayReuseTheMessageThatIsBeingSent) {
  connect();
  MultiplexerMessage message = make(kEvent, "first");
  client.queue(message, kPatience, nullptr, [&](unsigned) { message.set_message(std::string(1000, 'x')); });
  message.set_message("second");
  client.queue(message);
  for (const char* const payload : {"first", "second"}) {
    EXPECT_EQ(client.receive_message(kPatience).first->message(), payload);
  }
}

TEST_F(Sync, SendTimesOutOnALiveConnectionThatTakesNothing) {
  const auto pinned = std::make_shared<Lane>(connect(), true);
  EXPECT_THROW(client.send(make(kToSlow), 0), OperationTimedOut);
  cluster.freeze(0);
  EXPECT_THROW(client.send(make(kToSlow, plug_payload()), kBrief), OperationTimedOut);
  EXPECT_THROW(client.send(make(kToSlow), kBrief, pinned), OperationTimedOut);
  cluster.thaw(0);
}

TEST_F(Sync, ScheduleAllCountsAFullConnectionToo) {
  const ConnectionWrapper first = connect(0), second = connect(1);
  cluster.freeze(0);
  const auto plug = client.schedule_one(make(kToSlow, plug_payload()), first);
  for (std::size_t count = 1; count < CONNECTION_QUEUE_SIZE; ++count) client.schedule_one(make(kToSlow), first);
  EXPECT_TRUE(client.schedule_one(make(kToSlow), first, 0).is_lost());
  std::vector<ConnectionWrapper> used;
  EXPECT_EQ(client.schedule_all(make(kToSlow), 0, &used), 2U);
  EXPECT_THAT(used, ElementsAre(first, second));
  EXPECT_EQ(client.dropped(), 2U);
  client.flush(plug, kBrief);
  EXPECT_TRUE(plug.in_queue());
  cluster.thaw(0);
  client.flush(plug, kPatience);
  EXPECT_TRUE(plug.is_sent());
}

TEST_F(Sync, AQueryKeepsWhatIsNotItsReplyAndLogsAReportThatMayNeverBeReceived) {
  FakePeer backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  connect();
  client.queue(make(kToNobody));
  EXPECT_EQ(client.query("hello", kRequest, kPatience).third->message(), "hello");
  EXPECT_EQ(count_logged("was not delivered"), 1U);
  EXPECT_EQ(client.receive_message(0).first->type(), kDeliveryError);
}

TEST_F(Sync, AProgramThatQueriesAndThenReceivesLosesNothing) {
  FakePeer backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  connect();
  const std::vector<std::string> sent = numbered(3 * MAX_UNREAD_MESSAGES);
  for (const std::string& payload : sent) client.queue(make(kEvent, payload));
  for (int count = 0; count < 2; ++count) client.query("", kRequest, kPatience);
  std::vector<std::string> came;
  while (came.size() < sent.size() && client.has_incoming_messages())
    came.push_back(client.receive_message().first->message());
  EXPECT_EQ(came, sent);
}

TEST_F(Sync, AClientThatOnlyQueriesHoldsNobodyBackAndTellsOfWhatItCannotKeep) {
  FakePeer backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  std::size_t turned_away = 0;
  client.set_loss_observer([&](const LossNotice& notice) { turned_away += notice.dropped(); });
  connect();
  TestClient producer({cluster.address(0)}, kClient);
  constexpr std::size_t kSent = 80;
  const MultiplexerMessage event = make(kEvent, std::string(1 << 20, 'x'));
  for (std::size_t count = 0; count < kSent; ++count) {
    producer.client().send(event);
    ASSERT_EQ(producer.client().query("", kRequest, kPatience).outcome, ThreadedClient::REPLIED);
    client.query("", kRequest, kPatience);
  }
  std::size_t kept = 0;
  for (; client.has_incoming_messages(); ++kept) client.receive_message();
  EXPECT_LE(kept, MAX_UNREAD_BYTES >> 20);
  ASSERT_EQ(kept + turned_away, kSent);
  EXPECT_EQ(producer.wait_for(turned_away).size(), turned_away);
}

TEST_F(Sync, WhatWasReadStaysThroughARefusalUntilItIsRefusedToo) {
  FakePeer backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  connect();
  read_broadcasts(1);
  client.refuse_arrivals();
  client.query("", kRequest, kPatience);
  EXPECT_TRUE(client.has_incoming_messages());
  client.refuse_unread();
  EXPECT_FALSE(client.has_incoming_messages());
}

TEST_F(Sync, AnAcknowledgementEndsTheWaitAfterTheLastMessageBeforeIt) {
  connect();
  read_broadcasts(2);
  bool acknowledged = false;
  client.set_routing(backend::direct_only_routing(), [&] { acknowledged = true; });
  EXPECT_EQ(client.receive_message(kForever, true).first->message(), "0");
  EXPECT_EQ(client.receive_message(kForever, true).first->message(), "1");
  EXPECT_FALSE(acknowledged);
  while (!acknowledged) EXPECT_THROW(client.receive_message(kForever, true), OperationTimedOut);
  EXPECT_TRUE(client.routing_acknowledged());
}

TEST_F(Sync, TheLastHeldMessageGoingEndsTheWait) {
  client.queue(make(kToSlow));
  client.async_connect("127.0.0.1", cluster.address().second);
  EXPECT_THROW(client.receive_message(kForever, true), OperationTimedOut);
  EXPECT_EQ(client.held_for_a_connection(), 0U);
}

TEST_F(Sync, AReceiverThatFallsBehindLosesNothing) {
  connect();
  EXPECT_THROW(client.receive_message(0), OperationTimedOut);
  TestClient producer({cluster.address(0)}, kClient);
  const std::vector<std::string> sent = numbered(5 * MAX_UNREAD_MESSAGES);
  for (const std::string& payload : sent) {
    producer.client().send(make(kEvent, payload));
    client.queue(make(kToSlow));
  }
  std::vector<std::string> came;
  const auto keep = [&](const MessageView& message) { came.emplace_back(message.payload); };
  while (came.size() < sent.size()) ASSERT_GT(client.receive_views(keep, kPatience), 0U);
  EXPECT_EQ(came, sent);
}

TEST_F(Sync, AClientThatNeverReceivesKeepsOnlySoManyReports) {
  connect();
  EXPECT_TRUE(eventually([&] {
    for (int count = 0; count < 200; ++count) client.queue(make(kToNobody));
    return count_logged("too many messages are unread") != 0;
  }));
}

TEST_F(Sync, APingIsLeftToTheProgram) {
  connect();
  TestClient({cluster.address(0)}, kClient).send(addressed(client.instance_id(), kPing));
  EXPECT_EQ(client.receive_message(kPatience).first->type(), kPing);
}

TEST_F(Sync, EveryCallbackMaySendFlushAndShutDownButNotReceiveOrQuery) {
  ThreadedClient backend(kBackend);
  backend.set_view_handler([&](const MessageView& request) {
    backend.reply_view(request, {}, kRequestReceived);
    backend.reply_view(request, {}, kReply);
  });
  backend.connect_all(cluster.addresses(), kPatience);
  FakePeer witness(cluster, kSlowConsumer);
  std::size_t calls = 0;
  const auto call_everything = [&](auto&&...) {
    EXPECT_THROW(client.receive_message(0), std::logic_error);
    EXPECT_THROW(client.query("", kRequest), std::logic_error);
    const ConnectionWrapper connection = connect();
    client.set_delivery(kOtherEvent, {.batch = true});
    client.set_key_filters({});
    client.flush(client.queue(make(kToSlow)), kPatience);
    client.send(make(kToSlow), connection, kPatience);
    EXPECT_TRUE(client.flush_all(kPatience));
    EXPECT_FALSE(client.disconnect("127.0.0.1", cluster.address(1).second));
    EXPECT_EQ(client.connections_count(), 1U);
    witness.wait_for(2 * ++calls);
  };
  client.set_drop_observer(call_everything);
  client.set_connection_observer(call_everything);
  client.queue(make(kEvent), 0, nullptr, call_everything);
  client.set_routing(Routing(), call_everything);
  while (calls < 4) EXPECT_THROW(client.receive_message(kBrief, true), OperationTimedOut);
  client.set_connection_observer(nullptr);
  client.query("", kRequest, kPatience, nullptr, call_everything);
  EXPECT_EQ(calls, 5U);

  client.queue(make(kToSlow), kPatience, nullptr, [&](unsigned) { client.shutdown(); });
  EXPECT_THROW(client.receive_message(), NotConnected);
}

TEST_F(Sync, ACallFromAnotherThreadFailsAnAssertion) {
#ifdef NDEBUG
  GTEST_SKIP() << "the check is in builds without NDEBUG";
#endif
  std::jthread([&] {
    EXPECT_THROW(client.queue(make(kEvent)), AssertionError);
    client.bind_to_current_thread();
    EXPECT_TRUE(client.queue(make(kEvent)));
  }).join();
  EXPECT_THROW(client.connections_count(), AssertionError);
}

}  // namespace
}  // namespace sdk_test
