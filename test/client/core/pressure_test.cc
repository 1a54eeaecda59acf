// Senders that are held back and consumers that are behind, against real shards on a fake clock.
#include "test/client/core/support.h"

namespace core_test {
namespace {

std::size_t count_of(const Peer& peer, Event::Kind kind) {
  return std::ranges::count(peer.records, kind, &Peer::Record::kind);
}

TEST(HeldBack, OnlyAnExplicitTimeoutRunsOutWhileTheConsumerIsAlive) {
  Site site(kRules);
  Peer &producer = site.join(kClient), &consumer = site.join(kTightConsumer);
  consumer.time_a_message = 10ms;
  const auto sent = numbered(8000, 150);
  send_each(producer, kToTight, sent);
  const std::uint64_t impatient = producer->send({.type = kToTight}, {.timeout = 11});
  site.advance(81s);
  EXPECT_TRUE(consumer.payloads() == sent);
  EXPECT_THAT(producer.all(Event::DROPPED), ElementsAre(Field(&Peer::Record::id, impatient)));
}

TEST(HeldBack, NorDoesAFlushsDefaultTimeoutWhileItsMessagesAreWrittenOrConfirmed) {
  for (const bool confirmed : {false, true}) {
    Site site(kRules);
    Peer &producer = site.join(kClient), &consumer = confirming(site.join(kTightConsumer));
    consumer.time_a_message = 10ms;
    if (confirmed) producer->set_delivery(kToTight, Delivery{.confirm = true, .retry_after = 1000});
    send_each(producer, kToTight, confirmed ? numbered(2000) : numbered(8000, 150));
    producer->flush(1);
    producer->flush(2, 11);
    site.advance(81s);
    EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::WRITTEN));
    EXPECT_THAT(producer.ends_of(2), ElementsAre(Event::TIMED_OUT));
  }
}

TEST(HeldBack, AFlushsDefaultTimeoutRunsOutWhenOnlyOtherMessagesMove) {
  Site site(kRules);
  Peer& producer = site.join(kClient);
  site.join(kConsumer);
  producer->set_delivery(kRecord, Delivery{.confirm = true, .timeout = -1});
  producer->send({.type = kRecord});
  producer->flush(1);
  for (int second = 0; second < 11; ++second, site.advance(1s)) producer->send({.type = kEvent});
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::TIMED_OUT));
}

TEST(HeldBack, TheDefaultTimeoutRunsOutOnAFrozenBroker) {
  Site site(kRules);
  Peer& producer = site.join(kClient);
  site.set_frozen(0, true);
  send_each(producer, kEvent, numbered(8000, 150));
  site.advance(9s);
  EXPECT_EQ(count_of(producer, Event::DROPPED), 0U);
  site.advance(5s);
  EXPECT_GT(count_of(producer, Event::DROPPED), 4000U);
}

class Closing : public ::testing::Test {
 protected:
  // Sends until the producer's own kernel has some of it, and shuts down.
  Closing() {
    consumer->set_paused(true);
    while (producer.wires.back()->unsent.size() < 20'000) {
      sent += send_each(producer, kToTight, numbered(10, 200)).size();
      site.settle();
    }
    producer->flush(1);
    producer->shutdown();
  }

  Site site{kRules};
  Peer& producer = site.join(kClient);
  Peer& consumer = site.join(kTightConsumer);
  std::size_t sent = 0;
};

TEST_F(Closing, ItReadsOnUntilTheBrokerHasAllThatWasWritten) {
  site.advance(8s);
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::WRITTEN));
  EXPECT_FALSE(producer->ended());
  consumer->set_paused(false);
  site.settle();
  EXPECT_TRUE(producer->ended());
  EXPECT_EQ(count_of(consumer, Event::MESSAGE), sent);
  EXPECT_EQ(count_of(producer, Event::DROPPED), 0U);
}

TEST_F(Closing, WhatItGivesUpOnItReports) {
  EXPECT_TRUE(site.advance_until([&] { return producer->ended(); }, 11s));
  consumer->set_paused(false);
  site.advance(1s);
  EXPECT_GT(count_of(producer, Event::DROPPED), 0U);
  EXPECT_EQ(count_of(consumer, Event::MESSAGE) + count_of(producer, Event::DROPPED), sent);
  producer->flush(2);
  Event end;
  ASSERT_EQ(producer->poll(&end, 1), 1U);
  EXPECT_EQ(end.kind, Event::GIVEN_UP);
}

// The parameter says whether the broker offers no flow control.
using Behind = ::testing::TestWithParam<bool>;
INSTANTIATE_TEST_SUITE_P(, Behind, ::testing::Bool());

TEST_P(Behind, AReplyPassesTheBacklogAndNothingIsLost) {
  Site site(kRules);
  site.hides_flow_control = GetParam();
  Peer &producer = site.join(kClient), &consumer = site.join(kConsumer);
  echoing(site.join(kBackend));
  consumer->set_paused(true);
  const auto sent = numbered(20'000, 100);
  send_each(producer, kEvent, sent);
  site.advance(1s);
  consumer->query({.type = kRequest}, {.token = 1});
  site.settle();
  EXPECT_THAT(consumer.ends_of(1), ElementsAre(Event::REPLIED));
  EXPECT_EQ(count_of(consumer, Event::MESSAGE), 0U);
  // Only mxd can keep the backlog while it sends the reply.
  EXPECT_EQ(site.broker(0).buffer_bytes() > 2'000'000, !GetParam()) << site.broker(0).buffer_bytes();
  consumer->set_paused(false);
  site.settle();
  EXPECT_TRUE(consumer.payloads() == sent);
}

TEST(BehindAnotherBroker, BeyondTheBoundWhatIsInTheWayOfAReplyIsRefusedAndCounted) {
  Site site(kRules);
  site.hides_flow_control = true;
  Peer &producer = site.join(kClient), &consumer = site.join(kConsumer);
  site.join(kBackend);
  consumer->set_paused(true);
  consumer->query({.type = kRequest}, {.timeout = -1, .token = 1});
  const std::string payload(1 << 20, 'x');
  for (int count = 0; count < 70; ++count, site.settle()) producer->send(view_of(kEvent, payload));
  EXPECT_EQ(count_of(consumer, Event::LOST), 6U);
  EXPECT_EQ(count_of(producer, Event::MESSAGE), 6U);
  consumer->set_paused(false);
  site.settle();
  EXPECT_EQ(count_of(consumer, Event::MESSAGE), 64U);
}

TEST(BehindMxd, WhatNoPauseKeepsBackIsHeldUpToALargerBound) {
  Site site(kRules);
  Peer &producer = site.join(kClient), &consumer = site.join(kConsumer);
  site.join(kBackend);
  consumer->set_paused(true);
  consumer->query({.type = kRequest}, {.timeout = -1});
  const std::string payload(1 << 20, 'x');
  std::size_t sent = 0;
  for (; sent < 200 && count_of(consumer, Event::LOST) == 0; ++sent, site.settle()) {
    producer->send({.type = kReply, .payload = payload, .to = consumer->instance_id(), .references = 1});
  }
  EXPECT_GT(sent, 128U);
  EXPECT_LT(sent, 200U);
}

TEST(SlowConsumer, ItSaysThatItConsumesAndSoIsNotTakenForStuck) {
  Site site(R"(peer { type: 201 name: "CLIENT" } peer { type: 203 name: "CONSUMER" queue_size: 16 when_full: WAIT }
               type { type: 303 name: "EVENT" to { peer: "CONSUMER" } })");
  Peer &producer = site.join(kClient), &consumer = site.join(kConsumer);
  consumer.events_a_poll = 1;
  consumer.time_a_message = 20ms;
  const auto sent = numbered(6000);
  send_each(producer, kEvent, sent);
  site.advance(121s);
  EXPECT_TRUE(consumer.payloads() == sent);
  EXPECT_EQ(site.broker(0).all_drops(), 0U);
}

}  // namespace
}  // namespace core_test
