// What becomes of the messages that were routed to a consumer which shuts down.
#include "multiplexer/polled_client.h"
#include "test/client/servers.h"

namespace sdk_test {
namespace {

class BehindAtShutdown : public ::testing::Test {
 protected:
  // Far more than a client reads ahead, so that some are in the socket and some with the broker.
  static constexpr std::size_t kEvents = 3000;

  void send_events() {
    const std::string payload(1000, 'x');
    for (std::size_t count = 0; count < kEvents; ++count) producer.client().send_span(kEvent, payload);
    // The failure comes behind the events.
    ASSERT_EQ(producer.client().query("", kToNobody, kPatience).outcome, ThreadedClient::FAILED);
  }
  void expect_reports(std::size_t count) {
    const auto reports = producer.wait_for(count);
    EXPECT_EQ(reports.size(), count);
    for (const MultiplexerMessage& report : reports) ASSERT_EQ(report.type(), kDeliveryError);
  }

  // With the default queues, which hold no sender back for so few.
  Cluster cluster{R"(
    peer { type: 201 name: "CLIENT" }
    peer { type: 203 name: "CONSUMER" }
    peer { type: 205 name: "ABSENT" }
    type { type: 303 name: "EVENT" to { peer: "CONSUMER" } }
    type { type: 307 name: "TO_NOBODY" to { peer: "ABSENT" } }
  )"};
  TestClient producer{cluster, kClient};
  std::atomic<std::size_t> handled = 0;
};

TEST_F(BehindAtShutdown, ASinkGetsAllThatWasRoutedToIt) {
  ThreadedClient consumer(kConsumer, [&](const IncomingMessage&) { ++handled; });
  consumer.pause_receiving();
  ASSERT_TRUE(consumer.connect("127.0.0.1", cluster.address().second, kPatience));
  send_events();
  consumer.shutdown(kForever);
  EXPECT_EQ(handled, kEvents);
  EXPECT_EQ(consumer.dropped_while_closing(), 0U);
}

TEST_F(BehindAtShutdown, WhatASinkHasNoTimeForIsReportedToItsSender) {
  ThreadedClient consumer(kConsumer, [&](const IncomingMessage&) {
    ++handled;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  });
  consumer.pause_receiving();
  ASSERT_TRUE(consumer.connect("127.0.0.1", cluster.address().second, kPatience));
  send_events();
  consumer.shutdown();
  ASSERT_LT(handled, kEvents);
  expect_reports(kEvents - handled);
}

TEST_F(BehindAtShutdown, WhatASyncClientHasNotReceivedIsReportedToItsSender) {
  SyncClient consumer(kConsumer);
  consumer.connect("127.0.0.1", cluster.address().second, kPatience);
  send_events();
  consumer.receive_message(kPatience);
  consumer.shutdown(kForever);
  expect_reports(kEvents - 1);
}

TEST_F(BehindAtShutdown, SoIsWhatCameToOneThatOnlyQueried) {
  SyncClient consumer(kConsumer);
  consumer.connect("127.0.0.1", cluster.address().second, kPatience);
  send_events();
  EXPECT_THROW(consumer.query("", kToNobody, kPatience), OperationFailed);
  consumer.shutdown(kForever);
  ASSERT_EQ(consumer.dropped_while_closing(), kEvents);
  expect_reports(kEvents);
}

TEST_F(BehindAtShutdown, APolledClientsDestructorReportsWhatWasNotPolled) {
  {
    PolledClient consumer(kConsumer);
    consumer.connect("127.0.0.1", cluster.address().second);
    std::array<Event, 1> events;
    while (consumer.connections_count() == 0) consumer.poll(events, kPatience);
    send_events();
    while (consumer.poll(events, kPatience) != 0 && events[0].kind != Event::MESSAGE) {
    }
    consumer.shutdown(kForever);
  }
  expect_reports(kEvents - 1);
}

TEST_F(BehindAtShutdown, AFrozenBrokerIsNotWaitedForWithoutEnd) {
  ThreadedClient consumer(kConsumer, [&](const IncomingMessage&) { ++handled; }, {.silence_timeout = kForever});
  consumer.pause_receiving();
  ASSERT_TRUE(consumer.connect("127.0.0.1", cluster.address().second, kPatience));
  producer.send("", kEvent);
  ASSERT_EQ(producer.client().query("", kToNobody, kPatience).outcome, ThreadedClient::FAILED);
  ASSERT_EQ(consumer.query("", kToNobody, kPatience).outcome, ThreadedClient::FAILED);
  cluster.freeze(0);
  consumer.shutdown(kForever);
  cluster.thaw(0);
  EXPECT_EQ(handled, 1U);
}

}  // namespace
}  // namespace sdk_test
