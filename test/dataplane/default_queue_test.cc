// A peer entry with no queue settings. A small --max-memory fills such a queue long before its 64 MiB.
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

// The parameter is the sender's shard; the receivers are on shard 0.
class DefaultQueue : public testing::TestWithParam<unsigned> {
 protected:
  Ids overfill() {
    reader.stop_reading();
    Ids ids = sender.send_many(kToAllReaders, 600, 10'000);
    rig.advance(1s);
    EXPECT_TRUE(sender.socket.paused);
    return ids;
  }

  Rig rig{kRules, {.shards = 2, .max_memory_bytes = 8 * kMiB}};
  Client& sender = rig.join(kClient, {.shard = GetParam()});
  Client& reader = rig.join(kReader);
};

INSTANTIATE_TEST_SUITE_P(OnOneShardAndAcross, DefaultQueue, testing::Values(0, 1));

TEST_P(DefaultQueue, ABurstWaitsForAReaderThatPausesWithoutHoldingTheSender) {
  reader.stop_reading();
  Ids ids;
  for (int burst = 0; burst < 5; ++burst, rig.advance(2s)) ids = ids + sender.send_many(kToAllReaders, 1000);
  EXPECT_EQ(rig.total(&ShardCounters::wait_for_room_ns) + rig.total(&ShardCounters::held_senders), 0U);
  reader.read_on();
  rig.settle();
  EXPECT_EQ(reader.take_ids(), ids);
}

TEST_P(DefaultQueue, AFullOneHoldsTheSenderAndTheSurveyNamesItsReader) {
  const Ids ids = overfill();
  EXPECT_EQ(rig.total(&ShardCounters::held_senders), 1U);
  control::Context& context = rig.controller.context();
  control::Dispatcher::Reports reports;
  context.shards.survey_holds([&](control::Dispatcher::Reports given) { reports = std::move(given); });
  rig.settle();
  ASSERT_EQ(reports.holds.size(), 1U);
  const control::Dispatcher::Holds holds = reports.holds.at(context.registry.find_peer(reader.id)->connection.key());
  EXPECT_EQ(holds.senders, 1U);
  EXPECT_EQ(holds.time, 1s);

  reader.read_on();
  rig.advance(100ms);
  EXPECT_EQ(reader.take_ids(), ids);
  EXPECT_EQ(rig.total(&ShardCounters::held_senders), 0U);
}

TEST_P(DefaultQueue, OnlyAReaderThatHasStoppedLosesMessages) {
  const Ids ids = overfill();
  rig.advance(3900ms);
  EXPECT_EQ(rig.all_drops(), 0U);
  rig.advance(500ms);
  EXPECT_FALSE(sender.socket.paused);
  reader.read_on();
  rig.settle();
  EXPECT_EQ(reader.take_ids().size() + rig.drops(DropReason::kQueueFull), ids.size());
  EXPECT_GT(rig.drops(DropReason::kQueueFull), 0U);
}

TEST_P(DefaultQueue, AReplyToAFullAskerIsDroppedSoThatItsBackendGoesOn) {
  overfill();
  Client& backend = rig.join(kWorker, {.shard = GetParam()});
  backend.send(reply_to(reader));
  const auto behind = backend.send(addressed(backend));
  rig.settle();
  EXPECT_EQ(rig.drops(DropReason::kQueueFull), 1U);
  EXPECT_EQ(backend.take_ids(), Ids{behind});
}

TEST_P(DefaultQueue, AnyPrefersOthersFrom1024WaitingFramesButDoesNotDrop) {
  reader.stop_reading();
  const Ids first = sender.send_many(kToAnyReader, 1023);
  rig.settle();
  Client& other = rig.join(kReader);
  const Ids shared = sender.send_many(kToAnyReader, 2);
  rig.settle();
  const Ids later = sender.send_many(kToAnyReader, 10);
  rig.settle();
  EXPECT_EQ(other.take_ids(), Ids{shared[0]} + later);

  other.socket.input_ended = true;
  rig.settle();
  const Ids last = sender.send_many(kToAnyReader, 10);
  rig.settle();
  reader.read_on();
  rig.settle();
  EXPECT_EQ(reader.take_ids(), first + Ids{shared[1]} + last);
}

TEST_P(DefaultQueue, ASlowReaderKeepsNoReadBufferAlive) {
  Client& fast = rig.join(kWorker);
  reader.stop_reading();
  Message small = addressed(reader);
  small.set_message(std::string(5000, 'x'));
  for (int round = 0; round < 20; ++round) {
    sender.send(small);
    sender.send_many(kToAnyWorker, 10, 10'000);
    rig.settle();
  }
  EXPECT_EQ(fast.take_ids().size(), 200U);
  EXPECT_LT(rig.buffer_bytes(), 300 * std::int64_t{kKiB});
}

}  // namespace
}  // namespace mx::rig
