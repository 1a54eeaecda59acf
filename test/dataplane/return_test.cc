// What a new broker keeps for consumers that are still on their way back.
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

// The parameter is the producer's shard; the consumers are on shard 0.
class Returning : public testing::TestWithParam<unsigned> {
 protected:
  // What came behind its welcome.
  Ids come_back(std::uint32_t type, const Joining& joining = {}) {
    last = &rig.knock(type, joining);
    rig.settle();
    return last->take_ids();
  }

  Rig rig{kRules, {.shards = 2, .max_memory_bytes = 64 * kMiB}};
  Client& producer = rig.join(kClient, {.shard = GetParam(), .welcome = "returns: true"});
  Client* last = nullptr;
};

INSTANTIATE_TEST_SUITE_P(OnOneShardAndAcross, Returning, testing::Values(0, 1));

TEST_P(Returning, AllIsReplayedToEachAheadOfWhatFollowsAndThoseWhoAreBackGetItAtOnce) {
  const Ids early = producer.send_many(kToAllReaders, 2000, 100);
  rig.advance(1s);
  EXPECT_EQ(come_back(kReader), early);
  Client& first = *last;
  const Ids later = producer.send_many(kToAllReaders, 3);
  rig.settle();
  EXPECT_EQ(first.take_ids(), later);
  rig.advance(2400ms);
  Client& second = rig.knock(kReader);
  const Ids meanwhile = producer.send_many(kToAllReaders, 3);
  rig.advance(1s);
  EXPECT_EQ(second.take_ids(), early + later + meanwhile);
  EXPECT_EQ(come_back(kReader), Ids());
  EXPECT_EQ(rig.all_drops(), 0U);
  EXPECT_TRUE(producer.take(message_type::kDeliveryError).empty());
}

TEST_P(Returning, AnyOwnerAndAddressedMessagesGoOnce) {
  Message addressed_to_absent = make_message(kToAnyReader);
  addressed_to_absent.set_to(77);
  const Ids sent{producer.send(kToAnyWorker), producer.send(keyed(kToOwner, "k"))};
  const Ids addressed_one{producer.send(addressed_to_absent)};
  rig.settle();
  EXPECT_EQ(come_back(kWorker, {.welcome = "routing { any: false }"}), Ids());
  EXPECT_EQ(come_back(kWorker), sent);
  EXPECT_EQ(come_back(kWorker), Ids());
  EXPECT_EQ(come_back(kClient, {.id = 77}), addressed_one);
  EXPECT_EQ(come_back(kClient, {.id = 77}), Ids());
}

TEST_P(Returning, FiltersApplyAndASecondVisitRepeatsNothing) {
  producer.send(keyed(kToAllReaders, "us"));
  const Ids wanted{producer.send(keyed(kToAllReaders, "eu.1"))};
  rig.settle();
  const Joining joining{.id = 77, .welcome = "key_filter { type: 207 pattern: 'eu.*' }"};
  EXPECT_EQ(come_back(kReader, joining), wanted);
  EXPECT_EQ(come_back(kReader, joining), Ids());
}

TEST_P(Returning, WhatNobodyCameForIsDroppedAndReportedInTheEndOrAtAStop) {
  const std::int64_t bytes_before = rig.buffer_bytes();
  producer.send_many(kToAnyReader, 5);
  rig.advance(3400ms);
  EXPECT_EQ(rig.all_drops(), 0U);
  GetParam() == 0 ? rig.advance(200ms) : (rig.controller.stop(), rig.controller.stop(), rig.settle());
  EXPECT_EQ(rig.drops(DropReason::kNoReceiver), 5U);
  if (GetParam() != 0) return;
  EXPECT_EQ(producer.take(message_type::kDeliveryError).size(), 5U);
  EXPECT_EQ(rig.buffer_bytes(), bytes_before);
}

TEST_P(Returning, BeyondItsShareOfTheMemoryTheProducerIsHeldAndLosesNothing) {
  const Ids sent = producer.send_many(kToAllReaders, 1000, 10'000);
  rig.advance(3s);
  EXPECT_LT(rig.total(&ShardCounters::received_messages), 450U);
  Client& consumer = rig.knock(kReader);
  rig.advance(1s);
  EXPECT_EQ(consumer.take_ids(), sent);
}

TEST_P(Returning, AConfirmedBatchThatFoundNobodyIsLeftToItsProducer) {
  producer.send_text("type: 207 batch: '' confirm: [1, 0]");
  rig.settle();
  EXPECT_EQ(producer.take(message_type::kDeliveryError).size(), 1U);
  EXPECT_EQ(come_back(kReader), Ids());
}

// The peers in these two take nothing of their replays for now.
TEST_P(Returning, AReplayThatWaitsHoldsUpNoOtherReplayAndNoOtherSender) {
  Client& other = rig.join(kClient, {.shard = GetParam(), .welcome = "returns: true"});
  producer.send_many(kToAllWaiters, 100, 10'000);
  const Ids feed = other.send_many(kToAllReaders, 3);
  rig.settle();
  rig.knock(kWaiter).stop_reading();
  rig.settle();
  EXPECT_EQ(come_back(kReader), feed);
  Client& reader = *last;
  const Ids others = other.send_many(kToAllReaders, 3);
  rig.settle();
  EXPECT_EQ(reader.take_ids(), others);
}

TEST_P(Returning, AMarkerDoesNotOvertakeAReplay) {
  const Ids events = producer.send_many(kToAllWaiters, 200, 10'000);
  rig.settle();
  Client& consumer = rig.knock(kWaiter, {.welcome = "takes_markers: true"});
  consumer.stop_reading();
  rig.settle();
  const std::uint64_t marker = producer.send(message_type::kMarker, "\x08\x07");
  rig.settle();
  consumer.read_on();
  rig.advance(1s);
  Ids came;
  for (const Message& message : consumer.take()) {
    if (message.sender() == producer.id) came.push_back(message.id());
  }
  EXPECT_EQ(came, events + Ids{marker});
}

TEST_P(Returning, AnotherProducersMessagesAreNotKept) {
  rig.join(kClient).send(kToAllReaders);
  rig.settle();
  EXPECT_EQ(rig.drops(DropReason::kNoReceiver), 1U);
  EXPECT_EQ(come_back(kReader), Ids());
}

}  // namespace
}  // namespace mx::rig
