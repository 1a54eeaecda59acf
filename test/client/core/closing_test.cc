// What becomes of the messages that are on their way to a PolledClient which shuts down.
#include "test/client/core/support.h"

namespace core_test {
namespace {

class PolledShutdown : public ::testing::Test {
 protected:
  void expect_each_handled_or_reported(std::size_t sent) {
    ASSERT_TRUE(site.advance_until([&] { return consumer->ended(); }, 60s));
    site.advance(1s);
    EXPECT_EQ(consumer.payloads().size() + producer.payloads().size(), sent);
  }

  Site site{kRules};
  Peer& consumer = site.join(kConsumer);
  Peer& producer = site.join(kClient);
};

TEST_F(PolledShutdown, AProgramThatKeepsPollingGetsAllThatWasRoutedToIt) {
  consumer->set_paused(true);
  site.advance(100ms);
  send_each(producer, kEvent, numbered(3000, 1000));
  site.advance(100ms);
  consumer->shutdown();
  expect_each_handled_or_reported(3000);
  EXPECT_THAT(producer.payloads(), IsEmpty());
}

TEST_F(PolledShutdown, WhatASlowProgramHasNoTimeForIsReportedToItsSender) {
  consumer.time_a_message = 5ms;
  consumer.events_a_poll = 8;
  send_each(producer, kEvent, numbered(3000, 1000));
  site.advance(100ms);
  consumer->shutdown();
  expect_each_handled_or_reported(3000);
  EXPECT_THAT(producer.payloads(), ::testing::Not(IsEmpty()));
}

TEST_F(PolledShutdown, AConsumerThatHasLongBeenIdleMissesNoEventThatCrossesItsShutdown) {
  send_each(producer, kEvent, numbered(1));
  site.advance(10s);
  consumer.freeze(10ms);
  send_each(producer, kEvent, numbered(1));
  site.settle();
  consumer->shutdown();
  expect_each_handled_or_reported(2);
}

TEST_F(PolledShutdown, RequestsThatWereOnTheirWayAreAnswered) {
  Peer& backend = echoing(site.join(kBackend));
  backend.events_a_poll = 1;
  backend.time_a_message = 1ms;
  for (int count = 0; count < 100; ++count) producer->query({.type = kRequest}, {.token = 1});
  site.advance(5ms);
  backend->shutdown();
  site.advance(2s);
  EXPECT_THAT(producer.all(Event::REPLIED), SizeIs(100));
  EXPECT_TRUE(backend->ended());
}

TEST_F(PolledShutdown, AFrozenBrokerIsNotWaitedForWithoutEnd) {
  send_each(producer, kEvent, numbered(1));
  site.settle();
  site.set_frozen(0, true);
  consumer->shutdown(-1);
  EXPECT_TRUE(site.advance_until([&] { return consumer->ended(); }, 3s));
}

}  // namespace
}  // namespace core_test
