// Order and copies across several brokers, through restarts and freezes, on a fake clock.
#include <map>

#include "client/core/seen_copies.h"
#include "test/client/core/support.h"

namespace core_test {
namespace {

using ::testing::AllOf;
using ::testing::Ge;
using ::testing::Le;
using ::testing::Property;

// Sends events whose payload is "KEY NUMBER", over so many keys in turn, or with none.
struct Feed {
  void send(std::size_t count, std::uint32_t type = kQuote, std::size_t bytes = 0) {
    for (; count > 0; --count, ++sent) {
      const std::string key = "k" + std::to_string(keys != 0 ? sent % keys : 0);
      std::string payload = key + ' ' + std::to_string(sent) + ' ';
      payload.resize(std::max(bytes, payload.size()), '.');
      keys != 0 ? producer->send_span(type, payload, key) : producer->send_span(type, payload);
    }
  }

  Peer& producer;
  std::size_t keys = 25;
  std::size_t sent = 0;
};

struct Got {
  explicit Got(const Peer& consumer) {
    for (const std::string& payload : consumer.payloads()) {
      const std::size_t space = payload.find(' ');
      const std::size_t number = std::stoull(payload.substr(space));
      const auto [newest, is_first] = last.try_emplace(payload.substr(0, space), number);
      late += !is_first && number <= newest->second ? 1 : 0;
      newest->second = std::max(newest->second, number);
      ++count;
    }
    for (const LossNotice& loss : losses_of(consumer)) discarded += loss.dropped();
  }

  std::size_t count = 0;
  std::size_t late = 0;
  std::size_t discarded = 0;
  std::map<std::string, std::size_t> last;
};

void expect_all_in_order(const Peer& consumer, const Feed& feed) {
  const Got got(consumer);
  EXPECT_EQ(got.count, feed.sent);
  EXPECT_EQ(got.late, 0U);
  EXPECT_THAT(losses_of(consumer), IsEmpty());
}

TEST(Order, HoldsForEachKeyOrTypeAloneAndInBatches) {
  for (const std::size_t keys : {25, 0}) {
    for (const bool batched : {false, true}) {
      Site site(kRules, 2);
      Peer& consumer = site.join(kListener);
      Feed feed{site.join(kClient), keys};
      if (batched) feed.producer->set_delivery(kQuote, Delivery{.batch = true, .max_records = 10});
      feed.send(5000);
      site.settle();
      expect_all_in_order(consumer, feed);
    }
  }
}

TEST(Order, KeysAndProducersSpreadOverTheBrokers) {
  Site site(kRules, 2);
  site.join(kListener);
  Feed{site.join(kClient), 200}.send(200);
  site.settle();
  const std::uint64_t of_keys = received_by(site, 0);
  EXPECT_THAT(of_keys, AllOf(Ge(60U), Le(140U)));
  for (int producers = 0; producers < 40; ++producers) Feed{site.join(kClient), 0}.send(1);
  site.settle();
  EXPECT_THAT(received_by(site, 0) - of_keys, AllOf(Ge(10U), Le(30U)));
}

TEST(Order, AKeyKeepsItAcrossTypesThatAreBatched) {
  Site site(kRules, 2);
  Peer& consumer = site.join(kListener);
  Feed feed{site.join(kClient), 1};
  for (const std::uint32_t type : {kQuote, kTrade})
    feed.producer->set_delivery(type, Delivery{.batch = true, .max_delay = 1});
  for (int round = 0; round < 10; ++round) feed.send(3, round % 2 == 0 ? kQuote : kTrade);
  site.advance(1s);
  expect_all_in_order(consumer, feed);
}

TEST(Order, ALaneBatchesAndKeepsTheOrderOfAllThatIsOnIt) {
  Site site(kRules, 2);
  Peer &producer = site.join(kClient), &consumer = site.join(kListener);
  producer->set_delivery(kQuote, Delivery{.batch = true});
  const auto lane = std::make_shared<Lane>(producer->connect("127.0.0.1", Site::port_of(1)));
  const std::vector<std::string> sent = numbered(400);
  for (std::size_t index = 0; index < sent.size(); ++index)
    producer->send(view_of(kQuote, sent[index], std::to_string(index / 100 % 2)), {.lane = lane});
  site.settle();
  EXPECT_EQ(consumer.payloads(), sent);
  EXPECT_EQ(received_by(site, 0), 0U);
  EXPECT_EQ(received_by(site, 1), 4U);
}

TEST(Order, AConfirmedSendOnAPinnedLaneIsGivenUpWithItsConnection) {
  Site site(kRules, 2);
  Peer &producer = site.join(kClient), &consumer = site.join(kConsumer);
  producer->set_delivery(kRecord, Delivery{.confirm = true});
  const auto lane = std::make_shared<Lane>(producer->connect("127.0.0.1", Site::port_of(1)), true);
  producer->send(view_of(kRecord, std::string("x")), {.lane = lane, .token = 1});
  site.settle();
  site.kill(1);
  site.settle();
  EXPECT_THAT(consumer.payloads(), SizeIs(1));
  EXPECT_THAT(producer.all(Event::DROPPED), ElementsAre(has_reason(DropReason::CONNECTION_LOST)));
}

TEST(Order, AKeyedQueryFollowsTheEventsOfItsKey) {
  Site site(kRules, 2);
  Peer &client = site.join(kClient), &backend = site.join(kBackend);
  for (std::size_t number = 0; number < 500; ++number) {
    const std::string key = "k" + std::to_string(number % 5);
    const std::string payload = key + ' ' + std::to_string(number);
    number % 3 == 0 ? client->query(view_of(kRequest, payload, key), {.token = 1})
                    : static_cast<void>(client->send_span(kRequest, payload, key));
  }
  site.settle();
  EXPECT_EQ(Got(backend).count, 500U);
  EXPECT_EQ(Got(backend).late, 0U);
}

TEST(Order, AProgramDoesNotSeeTheTrailer) {
  Site site(kRules, 2);
  Peer &client = site.join(kClient), &backend = site.join(kBackend);
  backend.on_event = [](const Event& event) {
    MultiplexerMessage parsed;
    ASSERT_TRUE(event.kind != Event::MESSAGE || parsed.ParseFromString(std::string(event.message.serialized)));
    EXPECT_FALSE(parsed.has_epoch() || parsed.has_stamp());
  };
  client->send({.type = kRequest});
  client->send({.type = kRequest}, {.all = true});
  client->query({.type = kRequest}, {});
  site.settle();
  EXPECT_THAT(backend.payloads(), SizeIs(3));
}

TEST(PlannedRestart, KeepsOrderBehindABacklogAndTheLoadReturns) {
  Site site(kRules, 2);
  Peer& consumer = site.join(kListener);
  consumer.time_a_message = 1ms;
  Feed feed{site.join(kClient)};
  const auto run = [&](int rounds) {
    for (; rounds > 0; --rounds) {
      feed.send(10, kQuote, 100);
      site.advance(20ms);
    }
  };
  feed.send(8000, kQuote, 100);
  site.advance(100ms);
  site.stop(0);
  while (site.is_up(0)) run(1);
  site.start(0);
  run(1200);
  const std::uint64_t before = received_by(site, 0);
  run(100);
  EXPECT_THAT(received_by(site, 0) - before, AllOf(Ge(200U), Le(800U)));
  expect_all_in_order(consumer, feed);
}

TEST(PlannedRestart, WaitsForAsLongAsAConsumerWorksThroughMoreThanItCanHold) {
  Site site(kRules, 2);
  Peer& consumer = site.join(kListener);
  consumer.time_a_message = 100ms;
  consumer.events_a_poll = 1;
  Feed feed{site.join(kClient), 0};
  feed.send(200, kQuote, 256 * 1024);
  site.advance(100ms);
  site.stop(received_by(site, 0) > received_by(site, 1) ? 0 : 1);
  site.advance(200ms);
  feed.send(10);
  site.advance(25s);
  expect_all_in_order(consumer, feed);
}

// The consumer needs 8 s to reach the marker, and ten more events wait for that.
struct SlowMove : ::testing::Test {
  SlowMove() {
    consumer.time_a_message = 40ms;
    consumer.events_a_poll = 1;
    feed.send(330, kQuote, 256 * 1024);
    site.advance(100ms);
    site.stop(received_by(site, 0) > received_by(site, 1) ? 0 : 1);
    site.advance(200ms);
  }

  Site site{kRules, 2};
  Peer& consumer = confirming(site.join(kListener));
  Feed feed{site.join(kClient, {.max_held_bytes = 0}), 0};
};

TEST_F(SlowMove, AShutdownWaitsForIt) {
  feed.send(10);
  feed.producer->shutdown();
  site.advance(25s);
  EXPECT_TRUE(feed.producer->ended());
  expect_all_in_order(consumer, feed);
}

TEST_F(SlowMove, AShutdownWithATimeoutReportsWhatWaitedAndCostsTheConsumerNoBacklog) {
  Feed{feed}.send(10);
  feed.producer->shutdown(3);
  site.advance(25s);
  EXPECT_THAT(feed.producer.all(Event::DROPPED), AllOf(SizeIs(10), Each(has_reason(DropReason::SHUT_DOWN))));
  expect_all_in_order(consumer, feed);
}

TEST_F(SlowMove, DoesNotCountAgainstAConfirmedSendsTimeout) {
  feed.producer->set_delivery(kQuote, Delivery{.confirm = true, .retry_after = 60, .timeout = 7});
  feed.send(10);
  site.advance(25s);
  EXPECT_THAT(feed.producer.all(Event::DROPPED), IsEmpty());
  expect_all_in_order(consumer, feed);
}

TEST(PlannedRestart, ANewProducerKeepsOffABrokerThatHasJustStarted) {
  Site site(kRules, 2);
  Peer& consumer = site.join(kListener);
  site.advance(4s);
  site.stop(0);
  site.advance(10s);
  site.start(0);
  Feed feed{site.join(kClient)};
  ASSERT_EQ(consumer->connections_count(), 1U);
  feed.send(100);
  site.advance(5s);
  const std::uint64_t before = received_by(site, 0);
  feed.send(100);
  site.settle();
  EXPECT_GT(received_by(site, 0), before);
  expect_all_in_order(consumer, feed);
}

TEST(PlannedRestart, OfTwoBrokersThatHaveJustComeBackTheLaterGetsNothingYet) {
  Site site(kRules, 2);
  Peer& consumer = site.join(kListener);
  Feed feed{site.join(kClient)};
  site.advance(4s);
  for (const std::size_t broker : {0, 1}) {
    site.stop(broker);
    ASSERT_TRUE(site.advance_until([&] { return !site.is_up(broker); }, 5s));
    site.start(broker);
    if (broker == 1) consumer.freeze(2s);
    site.advance(broker == 0 ? 300ms : 1500ms);
  }
  feed.send(100);
  site.advance(5s);
  expect_all_in_order(consumer, feed);
}

TEST(PlannedRestart, AProducerThatStartedMeanwhileLosesNothingAndOneThatIsNewerMakesAGapThatIsTold) {
  for (const bool starts_meanwhile : {true, false}) {
    Site site(kRules);
    Peer& consumer = site.join(kListener);
    Feed feed{site.add(kClient)};
    site.stop(0);
    site.advance(10s);
    if (starts_meanwhile) feed.producer->connect("127.0.0.1", Site::port_of(0));
    site.settle();
    site.start(0);
    feed.producer->connect("127.0.0.1", Site::port_of(0));
    feed.send(100);
    site.settle();
    ASSERT_EQ(consumer->connections_count(), 0U);
    site.advance(4s);
    EXPECT_EQ(Got(consumer).count, starts_meanwhile ? 100U : 0U);
    EXPECT_THAT(losses_of(consumer), SizeIs(starts_meanwhile ? 0 : 1));
  }
}

TEST(PlannedRestart, AProducerThatReturnsToTwoAtOnceMovesNoKeyUntilTheConsumersAreBack) {
  Site site(kRules, 2);
  Peer& consumer = site.join(kListener);
  Feed feed{site.join(kClient)};
  for (const std::size_t broker : {0, 1}) site.kill(broker);
  site.settle();
  consumer.freeze(3s);
  feed.send(100);
  for (const std::size_t broker : {0, 1})
    site.start(broker), feed.producer->connect("127.0.0.1", Site::port_of(broker));
  for (int round = 0; round < 50; ++round) {
    feed.send(25);
    site.advance(100ms);
  }
  EXPECT_EQ(Got(consumer).count, feed.sent);
  EXPECT_EQ(Got(consumer).late, 0U);
}

TEST(PlannedRestart, AProducerThatIsBackAndThenLosesItsOtherLinkLosesNothing) {
  Site site(kRules, 2);
  Peer &prompt = site.join(kListener), &late = site.join(kListener);
  Feed feed{site.join(kClient)};
  site.advance(4s);
  site.stop(0);
  ASSERT_TRUE(site.advance_until([&] { return !site.is_up(0); }, 5s));
  late.freeze(3s);
  site.start(0);
  site.advance(1s);
  ASSERT_EQ(feed.producer->connections_count(), 2U);
  feed.producer.cut_link_to(1);
  site.settle();
  feed.send(100);
  site.settle();
  expect_all_in_order(prompt, feed);
  site.advance(5s);
  expect_all_in_order(late, feed);
}

TEST(PlannedRestart, WaitsForThoseThatEventsWereAddressedTo) {
  Site site(kRules, 2);
  Peer &producer = site.join(kClient), &addressee = site.join(kClient);
  const std::vector<std::string> sent = numbered(4);
  const auto send = [&](std::size_t index) {
    producer->send({.type = kReply, .payload = sent[index], .to = addressee->instance_id()});
    site.advance(10ms);
  };
  for (std::size_t index = 0; index < sent.size(); index += 2) {
    addressee.freeze(1s);
    const std::uint64_t before = received_by(site, 0);
    send(index);
    const std::size_t used = received_by(site, 0) != before ? 0 : 1;
    site.stop(used);
    site.advance(10ms);
    const std::uint64_t other_before = received_by(site, 1 - used);
    send(index + 1);
    EXPECT_EQ(received_by(site, 1 - used), other_before);
    ASSERT_TRUE(site.advance_until([&] { return !site.is_up(used); }, 5s));
    site.start(used);
    site.advance(5s);
  }
  EXPECT_EQ(addressee.payloads(), sent);
}

TEST(PlannedRestart, AFrozenConsumerHoldsKeysForFiveSecondsAndADeadOneHardlyAtAll) {
  for (const bool dies : {false, true}) {
    Site site(kRules, 2);
    Peer &consumer = site.join(kListener), &stuck = site.join(kListener);
    Feed feed{site.join(kClient)};
    stuck.freeze(1h);
    feed.send(100);
    site.settle();
    site.stop(0);
    site.settle();
    if (dies) stuck.cut_links();
    feed.send(100);
    site.advance(dies ? 200ms : 4900ms);
    EXPECT_LT(Got(consumer).count, 200U);
    site.advance(200ms);
    expect_all_in_order(consumer, feed);
  }
}

TEST(PlannedRestart, NothingIsHeldToSpreadTheLoadWhileAConsumerDoesNotRead) {
  Site site(kRules, 2);
  Peer &consumer = site.join(kListener), &stuck = site.join(kListener);
  Feed feed{site.join(kClient)};
  site.kill(0);
  site.start(0);
  stuck.freeze(1h);
  for (int round = 0; round < 600; ++round) {
    feed.send(25);
    site.advance(50ms);
    ASSERT_EQ(Got(consumer).count, feed.sent);
    feed.sent = 0;
    consumer.records.clear();
  }
}

TEST(FrozenBroker, IsLeftWithinASecondAndTheProgramHearsOfIt) {
  for (const std::uint32_t type : {kClient, kPassive}) {
    Site site(kRules, 2);
    Peer& consumer = site.join(kListener);
    Feed feed{site.join(type)};
    site.advance(10s);
    EXPECT_THAT(feed.producer.all(Event::SILENT), IsEmpty());
    site.set_frozen(0, true);
    site.advance(1s);
    EXPECT_THAT(feed.producer.all(Event::SILENT), SizeIs(1));
    feed.send(100);
    feed.producer->send(view_of(kQuote, std::string("copy 0")), {.all = true});
    feed.producer->flush(1);
    site.settle();
    EXPECT_EQ(Got(consumer).count, 101U);
    EXPECT_THAT(feed.producer.ends_of(1), ElementsAre(Event::WRITTEN));
    site.set_frozen(0, false);
    site.advance(300ms);
    EXPECT_THAT(feed.producer.all(Event::SPEAKING), SizeIs(1));
  }
}

TEST(FrozenBroker, OneThatHoldsASenderBackIsNotTakenForIt) {
  Site site(kRules, 2);
  Peer &producer = site.join(kClient), &consumer = site.join(kTightConsumer);
  consumer.freeze(20s);
  send_each(producer, kToTight, numbered(2000, 1000));
  site.advance(21s);
  EXPECT_THAT(producer.all(Event::SILENT), IsEmpty());
  EXPECT_THAT(consumer.all(Event::SILENT), IsEmpty());
  EXPECT_THAT(consumer.payloads(), SizeIs(2000));
}

TEST(FrozenBroker, WhatItHadIsDiscardedOnlyWhereNewerEventsOfTheKeyHaveCome) {
  Site site(kRules, 2);
  Peer& consumer = site.join(kListener);
  Feed feed{site.join(kClient), 40};
  const std::uint64_t frozen = site.id_of(0);
  site.set_frozen(0, true);
  feed.send(40);
  site.advance(1s);
  const std::size_t through_the_other = Got(consumer).count;
  feed.send(20);
  site.settle();
  site.set_frozen(0, false);
  site.settle();
  const Got got(consumer);
  EXPECT_EQ(got.late, 0U);
  EXPECT_EQ(got.count + got.discarded, 60U);
  EXPECT_THAT(got.discarded, AllOf(Ge(1U), Le(40 - through_the_other - 1)));
  for (std::size_t key = 0; key < 40; ++key)
    EXPECT_EQ(got.last.at("k" + std::to_string(key)), key < 20 ? key + 40 : key);
  EXPECT_THAT(losses_of(consumer), Each(AllOf(Property(&LossNotice::cause, LossNotice::OVERTAKEN),
                                              Property(&LossNotice::multiplexer_id, frozen),
                                              Property(&LossNotice::type, ElementsAre(kQuote)))));
}

TEST(FrozenBroker, WhatWasNotWrittenToItMovesOnAndNoFlushWaitsForTheRest) {
  Site site(kRules, 2);
  Peer& consumer = site.join(kListener);
  Feed feed{site.join(kClient)};
  site.set_frozen(0, true);
  feed.send(10'000, kQuote, 100);
  feed.producer->flush(1);
  site.advance(1s);
  EXPECT_THAT(feed.producer.ends_of(1), ElementsAre(Event::WRITTEN));
  EXPECT_GT(Got(consumer).count, 8800U);
  site.set_frozen(0, false);
  site.advance(1s);
  const Got got(consumer);
  EXPECT_EQ(got.late, 0U);
  EXPECT_EQ(got.count + got.discarded, feed.sent);
  EXPECT_EQ(feed.producer->connections_count(), 2U);
}

TEST(FrozenBroker, ConfirmedSendsGoAgainAtOnceAndAreNeverDiscarded) {
  Site site(kRules, 2);
  Peer& consumer = confirming(site.join(kConsumer));
  Feed feed{site.join(kClient)};
  feed.producer->set_delivery(kRecord, Delivery{.confirm = true});
  site.set_frozen(0, true);
  feed.send(25, kRecord);
  site.settle();
  const std::size_t through_the_other = Got(consumer).count;
  site.advance(1s);
  EXPECT_EQ(Got(consumer).count, 25U);
  feed.send(25, kEvent);
  site.settle();
  site.set_frozen(0, false);
  site.settle();
  EXPECT_EQ(Got(consumer).count, 75 - through_the_other);
}

TEST(Copies, ComeOnceHoweverFarOneWayLagsAndRepairWhatTheOtherLost) {
  Site site(kRules, 2);
  Peer &producer = site.join(kClient), &consumer = site.join(kListener);
  consumer->set_key_filters({{kQuote, {"even"}}});
  site.settle();
  std::vector<std::string> wanted;
  const std::vector<std::string> sent = numbered(10'000);
  site.set_frozen(0, true);
  for (std::size_t index = 0; index < sent.size(); ++index) {
    if (index == 9000) site.settle(), consumer.cut_link_to(1);
    producer->send(view_of(kQuote, sent[index], index % 2 == 0 ? "even" : "odd"), {.all = true});
    if (index % 2 == 0) wanted.push_back(sent[index]);
  }
  site.settle();
  EXPECT_THAT(consumer.payloads(), SizeIs(4500));
  site.set_frozen(0, false);
  site.settle();
  EXPECT_EQ(consumer.payloads(), wanted);
}

TEST(Copies, AtTheBoundOfRangesOldGapsCloseAndNoRepeatGetsThrough) {
  core::SeenCopies seen(std::pmr::get_default_resource());
  constexpr std::uint64_t kLast = 4 * core::SeenCopies::kMostRanges;
  ASSERT_TRUE(seen.insert(2, 1) && seen.insert(2, 3));
  for (std::uint64_t number = 2; number <= kLast; number += 2) ASSERT_TRUE(seen.insert(1, number));
  for (std::uint64_t number = 2; number <= kLast; number += 2) ASSERT_FALSE(seen.insert(1, number));
  EXPECT_FALSE(seen.insert(1, 3));
  EXPECT_TRUE(seen.insert(1, kLast - 1));
  EXPECT_FALSE(seen.insert(1, kLast - 1));
  EXPECT_TRUE(seen.insert(2, 2));
}

}  // namespace
}  // namespace core_test
