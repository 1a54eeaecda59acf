// Batches and confirmed sends, with either client as the producer.
#include <cmath>

#include "test/client/support.h"

namespace sdk_test {
namespace {

constexpr Delivery kUntilFlushed{.batch = true, .max_delay = 1000, .timeout = kForever};
constexpr Delivery kConfirmedAlone{.confirm = true, .retry_after = 1000, .timeout = kForever};

class Delivering : public BothClients {
 protected:
  Delivering() { producer.connect_all(cluster); }

  void post_numbered(std::size_t count) {
    for (const std::string& payload : numbered(count)) producer.post(make(kEvent, payload));
  }

  Cluster cluster{kRules};
  AnyClient producer{GetParam(), kClient};
};
INSTANTIATE_TEST_SUITE_P(, Delivering, ::testing::Bool(), client_kind);

TEST_P(Delivering, ABadSettingIsRefused) {
  EXPECT_THROW(producer->set_delivery(kPing, {}), std::invalid_argument);
  EXPECT_THROW(producer->set_delivery(kEvent, std::string(MAX_KEY_SIZE + 1, 'k'), {}), std::invalid_argument);
  const Delivery bad[] = {{.max_records = 0},
                          {.max_records = MAX_BATCH_RECORDS + 1},
                          {.max_bytes = 0},
                          {.max_bytes = MAX_MESSAGE_SIZE + 1},
                          {.max_delay = -1},
                          {.max_delay = INFINITY},
                          {.max_delay = NAN},
                          {.max_delay = 2 * MAX_SECONDS},
                          {.confirm = true, .retry_after = 0},
                          {.timeout = NAN},
                          {.timeout = 0},
                          {.batch = true, .max_delay = 2, .timeout = 2}};
  for (const Delivery& delivery : bad) EXPECT_THROW(producer->set_delivery(kEvent, delivery), std::invalid_argument);
}

TEST_P(Delivering, ABatchGoesWhenItIsFullAndArrivesAsItsMessages) {
  FakePeer first(cluster, kConsumer), second(cluster, kConsumer);
  Delivery delivery = kUntilFlushed;
  delivery.max_records = 10;
  producer->set_delivery(kEvent, delivery);
  post_numbered(25);
  EXPECT_EQ(producer.await(producer.ends, 20), std::vector<unsigned>(20, 1));
  // ANY deals whole batches.
  const auto one = payloads_of(first.wait_for(10)), other = payloads_of(second.wait_for(10));
  EXPECT_EQ(one[0] == "0" ? one : other, numbered(10));
  EXPECT_EQ(first.received()[0].sender(), producer->instance_id());
  EXPECT_TRUE(producer.flush_all());
  EXPECT_TRUE(eventually([&] { return first.count() + second.count() == 25; }));
}

TEST_P(Delivering, ABatchStaysUnderItsBytes) {
  FakePeer consumer(cluster, kConsumer);
  Delivery delivery = kUntilFlushed;
  delivery.max_bytes = 2500;
  producer->set_delivery(kEvent, delivery);
  for (int count = 0; count < 3; ++count) producer.post(make(kEvent, std::string(1000, 'x')));
  EXPECT_EQ(producer.await(producer.ends, 2).size(), 2U);
  producer.post(make(kEvent, std::string(5000, 'x')));
  EXPECT_EQ(producer.await(producer.ends, 4).size(), 4U);
  EXPECT_EQ(consumer.wait_for(4).back().message().size(), 5000U);
}

TEST_P(Delivering, ABatchGoesAfterItsDelayOrWithNoneAtOnce) {
  FakePeer consumer(cluster, kConsumer);
  producer->set_delivery(kEvent, {.batch = true, .max_delay = kBrief});
  post_numbered(3);
  EXPECT_TRUE(producer.until([&] { return consumer.count() == 3; }));
  producer->set_delivery(kEvent, {.batch = true});
  post_numbered(1);
  EXPECT_EQ(consumer.wait_for(4).size(), 4U);
}

TEST_P(Delivering, WhatGoesAloneAndAChangeOfSettingLetTheBatchesGoFirst) {
  FakePeer consumer(cluster, kConsumer);
  producer->set_delivery(kEvent, kUntilFlushed);
  std::size_t count = 0;
  const auto next = [&](std::uint32_t type = kEvent) { return make(type, std::to_string(count++)); };
  const std::function<void()> releases[] = {
      [&] { producer.post(next(kOtherEvent)); },
      [&] { producer.post_all(next()); },
      [&] { producer.post(next(kOtherEvent), kPatience, std::make_shared<Lane>()); },
      [&] { producer.post(addressed(consumer.instance_id(), kEvent, next().message())); },
      [&] { EXPECT_THROW(producer.query(make(kToNobody)), OperationFailed); },
      [&] { producer->clear_delivery(kOtherEvent); },
      [&] { producer->shutdown(); }};
  for (const auto& release : releases) {
    producer.post(next());
    producer.post(next());
    release();
    EXPECT_EQ(payloads_of(consumer.wait_for(count)), numbered(count));
  }
}

TEST_P(Delivering, EachKeyHasItsOwnBatchAndMayHaveItsOwnSetting) {
  FakePeer consumer(cluster, kConsumer);
  producer->set_delivery(kEvent, kUntilFlushed);
  Delivery in_pairs = kUntilFlushed;
  in_pairs.max_records = 2;
  producer->set_delivery(kEvent, "pair", in_pairs);
  for (const char* key : {"a", "pair", "b", "a", "pair"}) producer.post(keyed(kEvent, key, key));
  EXPECT_THAT(payloads_of(consumer.wait_for(2)), ElementsAre("pair", "pair"));
  producer->clear_delivery(kEvent, "pair");
  for (const char* key : {"pair", "c", "pair"}) producer.post(keyed(kEvent, key, key));
  producer->clear_delivery(kEvent);
  EXPECT_THAT(payloads_of(consumer.wait_for(8)), ElementsAre("pair", "pair", "a", "a", "b", "pair", "pair", "c"));
  EXPECT_EQ(consumer.received().back().key(), "c");
}

TEST_P(Delivering, AReportOnABatchComesAsOneForEachMessage) {
  producer->set_delivery(kEvent, kUntilFlushed);
  const std::uint64_t ids[] = {producer.post(make(kEvent)), producer.post(make(kEvent))};
  producer.flush_all();
  const auto reports = producer.await(producer.inbox, 2);
  for (std::size_t index = 0; index < 2; ++index) {
    EXPECT_EQ(reports.at(index).references(), ids[index]);
    EXPECT_EQ(parse_message<DeliveryError>(reports[index]).packet_id(), ids[index]);
  }
}

TEST_P(Delivering, ABatchGivenUpOnIsReportedForEachMessageByTheSettingsTimeout) {
  cluster.kill(0);
  ASSERT_TRUE(producer.until([&] { return producer->connections_count() == 0; }));
  producer->set_delivery(kEvent, {.batch = true, .max_delay = kBrief, .timeout = 2 * kBrief});
  producer->set_delivery(kOtherEvent, {.timeout = kBrief});
  post_numbered(3);
  producer.post(make(kOtherEvent), kForever);
  EXPECT_EQ(producer.await(producer.ends, 4), std::vector<unsigned>(4, 0));
  EXPECT_EQ(producer.drops.all(), std::vector(4, DropReason::NO_CONNECTION));
}

TEST_P(Delivering, AReceiverDropsWhatDoesNotBelongInABatch) {
  FakePeer consumer(cluster, kConsumer);
  MessageBatch records;
  records.add_message(producer->new_message(kOtherEvent, "another type").SerializeAsString());
  records.add_message(producer->new_message(kEvent, "good").SerializeAsString());
  MultiplexerMessage batch = make(kEvent);
  batch.set_batch("\xff");
  producer.post(batch);
  batch.set_batch(records.SerializeAsString());
  producer.post(batch);
  EXPECT_THAT(payloads_of(consumer.wait_for(1)), ElementsAre("good"));
  EXPECT_EQ(count_logged("dropped a batch that is not valid"), 1U);
}

TEST_P(Delivering, AConfirmedSendEndsOnlyWhenItsConsumerSaysSo) {
  FakePeer consumer(cluster, kConsumer);
  consumer.client().confirm_after_on_message(false);
  Delivery delivery = kUntilFlushed;
  delivery.confirm = true;
  delivery.retry_after = 1000;
  producer->set_delivery(kEvent, delivery);
  post_numbered(3);
  EXPECT_FALSE(producer.flush_all(kBrief));
  const auto came = consumer.wait_for(3);
  EXPECT_EQ(producer->unconfirmed(), 3U);
  EXPECT_EQ(came[0].confirmation() + 1, came[1].confirmation());

  consumer.client().processed(came[0]);
  consumer.client().confirm(came[1], Confirmed::FAILED);
  consumer.client().confirm(came[2], Confirmed::REFUSED);
  ASSERT_TRUE(producer.until([&] { return consumer.count() == 4; }));
  const MultiplexerMessage again = consumer.received()[3];
  EXPECT_EQ(again.id(), came[2].id());
  EXPECT_EQ(again.confirmation(), came[2].confirmation());
  consumer.client().processed(again);
  EXPECT_THAT(producer.await(producer.ends, 3), ElementsAre(1, 0, 1));
  EXPECT_THAT(producer.drops.all(), ElementsAre(DropReason::FAILED));
  EXPECT_EQ(producer->sent_again(), 1U);
  EXPECT_EQ(producer->unconfirmed(), 0U);
  EXPECT_EQ(consumer.client().confirmations_owed(), 0U);
}

TEST_P(Delivering, ASinkConfirmsByReturningThrowingOrSayingSo) {
  ThreadedClient consumer(kConsumer, [&](const IncomingMessage& message) {
    if (message.third->message() == "1") throw std::runtime_error("bad record");
    if (message.third->message() == "2") consumer.confirm(*message.third, Confirmed::FAILED);
  });
  consumer.connect_all(cluster.addresses(), kPatience);
  producer->set_delivery(kEvent, kConfirmedAlone);
  post_numbered(4);
  EXPECT_THAT(producer.await(producer.ends, 4), UnorderedElementsAre(1, 0, 0, 1));
  EXPECT_EQ(producer.drops.all(), std::vector(2, DropReason::FAILED));
}

TEST_P(Delivering, AnUnconfirmedSendGoesAgainUntilItsDeadline) {
  FakePeer consumer(cluster, kConsumer);
  consumer.client().confirm_after_on_message(false);
  producer->set_delivery(kEvent, {.confirm = true, .retry_after = kBrief, .timeout = 1});
  const std::uint64_t id = producer.post(make(kEvent));
  EXPECT_FALSE(producer.flush_all(kForever));
  EXPECT_THAT(producer.drops.all(), ElementsAre(DropReason::NOT_CONFIRMED));
  EXPECT_EQ(consumer.wait_for(2)[1].id(), id);
}

TEST_P(Delivering, AConfirmedSendWaitsForAConsumerToAppear) {
  producer->set_delivery(kEvent, kConfirmedAlone);
  post_numbered(1);
  ASSERT_TRUE(producer.until([&] { return producer->sent_again() != 0; }));
  AnyClient consumer(false, kConsumer);
  consumer.connect_all(cluster);
  EXPECT_TRUE(consumer.until([&] { return producer.flush_all(0); }));
  EXPECT_THAT(producer.await(producer.ends, 1), ElementsAre(1));
  EXPECT_EQ(producer.inbox.size(), 0U);
}

TEST_P(Delivering, ShutdownReportsWhatIsStillUnconfirmed) {
  producer->set_delivery(kEvent, kConfirmedAlone);
  post_numbered(2);
  producer->shutdown(kBrief);
  EXPECT_EQ(producer.drops.all(), std::vector(2, DropReason::SHUT_DOWN));
}

}  // namespace
}  // namespace sdk_test
