// Full queues: DROP and its loss notices, WAIT and its time-out, and input that a close finds unread.
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

// The parameter is the sender's shard; the receivers are on shard 0.
class Queues : public testing::TestWithParam<unsigned> {
 protected:
  Rig rig{kRules, {.shards = 2}};
  Client& sender = rig.join(kClient, {.shard = GetParam()});
};

INSTANTIATE_TEST_SUITE_P(OnOneShardAndAcross, Queues, testing::Values(0, 1));

TEST_P(Queues, AFullPeerDropsAndKeepsWhatItHas) {
  Client& worker = rig.join(kWorker);
  const Ids queued = fill(rig, sender, worker);
  sender.send_many(kToAllWorkers, 3);
  sender.send_many(kToAnyWorker, 2);
  rig.settle();
  EXPECT_EQ(rig.drops(DropReason::kQueueFull), 3U);
  EXPECT_EQ(rig.drops(DropReason::kAllFull), 2U);
  EXPECT_EQ(sender.take(message_type::kDeliveryError).size(), 5U);
  worker.read_on();
  rig.settle();
  const Ids later = sender.send_many(kToAnyWorker, 2);
  rig.settle();
  EXPECT_EQ(worker.take_ids(), queued + later);
}

TEST_P(Queues, QueueBytesFillsItTooButAnEmptyQueueTakesAnySize) {
  rig.reload(rules_with("queue_size: 4 }", "queue_bytes: 1000 }"));
  Client& worker = rig.join(kWorker);
  worker.stop_reading();
  const Ids large = sender.send_many(kToAllWorkers, 1, 5000);
  rig.settle();
  sender.send(kToAllWorkers);
  rig.settle();
  worker.read_on();
  rig.settle();
  EXPECT_EQ(worker.take_ids(), large);
  EXPECT_EQ(rig.drops(DropReason::kQueueFull), 1U);
}

TEST_P(Queues, ALossNoticeFollowsOnceThereIsRoomAndOnlyForThoseWhoAsked) {
  Client& asker = rig.join(kWorker, {.welcome = "wants_loss_notices: true"});
  Client& other = rig.join(kWorker);
  std::uint64_t total = 0;
  for (const std::uint64_t lost : {3, 2}) {
    fill(rig, sender, asker);
    fill(rig, sender, other);
    sender.send_many(kToAllWorkers, lost);
    rig.advance(1s);
    asker.read_on();
    other.read_on();
    rig.settle();
    const auto notice = take_one<multiplexer::LossNotice>(asker, message_type::kLossNotice);
    EXPECT_EQ(notice.multiplexer_id(), kBrokerId);
    EXPECT_EQ(notice.dropped(), lost);
    EXPECT_EQ(notice.total(), total += lost);
    EXPECT_TRUE(other.take(message_type::kLossNotice).empty());
  }
}

TEST_P(Queues, ASlowReaderIsRetriedWithoutBeingCalledWritable) {
  Client& worker = rig.join(kWorker);
  const Ids queued = fill(rig, sender, worker);
  worker.socket.tells_writable = false;
  worker.read_on();
  rig.advance(300ms);
  EXPECT_EQ(worker.take_ids(), queued);
}

TEST_P(Queues, TheQueueOfAPeerThatIsResetCountsAsGone) {
  Client& worker = rig.join(kWorker);
  fill(rig, sender, worker);
  worker.socket.reset = true;
  rig.settle();
  EXPECT_EQ(rig.drops(DropReason::kPeerGone), kQueueSize);
  EXPECT_EQ(rig.buffer_bytes(), 0);
}

TEST_P(Queues, WaitPausesTheSenderUntilThereIsRoom) {
  Client& waiter = rig.join(kWaiter);
  const Ids queued = fill(rig, sender, waiter);
  const Ids more = sender.send_many(kToAnyWaiter, 1000, 1000);
  rig.advance(1s);
  EXPECT_TRUE(sender.socket.paused);
  EXPECT_LT(rig.buffer_bytes(), 300 * std::int64_t{kKiB});
  waiter.read_on();
  rig.settle();
  EXPECT_EQ(waiter.take_ids(), queued + more);
  EXPECT_EQ(rig.all_drops(), 0U);
  EXPECT_EQ(rig.total(&ShardCounters::wait_for_room_ns), 1'000'000'000U);
}

TEST_P(Queues, WaitTurnsToDropAfterItsTimeAndBackWhenThePeerReads) {
  Client& waiter = rig.join(kWaiter);
  fill(rig, sender, waiter);
  sender.send_many(kToAllWaiters, 10);
  rig.advance(1900ms);
  EXPECT_EQ(rig.all_drops(), 0U);
  rig.advance(500ms);
  EXPECT_EQ(rig.drops(DropReason::kQueueFull), 9U);

  waiter.socket.room_bytes = 1;
  rig.settle();
  sender.send_many(kToAllWaiters, 10);
  rig.advance(1s);
  waiter.read_on();
  rig.settle();
  EXPECT_EQ(waiter.take_ids().size(), kQueueSize + 1 + 10);
  EXPECT_EQ(rig.all_drops(), 9U);
}

TEST_P(Queues, AByteNowAndThenKeepsTheWaitGoingAndTheHeldSenderIsNotSilent) {
  Client& waiter = rig.join(kWaiter);
  const Ids queued = fill(rig, sender, waiter);
  const Ids more = sender.send_many(kToAllWaiters, 1000, 3000);
  for (int seconds = 0; seconds < 100; ++seconds) {
    waiter.send(message_type::kHeartbeat);
    waiter.socket.room_bytes = 1;
    rig.advance(1s);
  }
  EXPECT_FALSE(sender.socket.closed);
  EXPECT_EQ(sender.take(message_type::kHeartbeat).size(), 1U) << "one a minute, in case it has closed its socket";
  waiter.read_on();
  rig.settle();
  EXPECT_EQ(waiter.take_ids(), queued + more);
}

TEST_P(Queues, AHeldSenderGetsTheHeartbeatsThatItsWelcomeAsksFor) {
  rig.reload(rules_with("max_wait_seconds: 2", "max_wait_seconds: 100"));
  fill(rig, sender, rig.join(kWaiter));
  Client& active = rig.join(kClient, {.shard = GetParam(), .welcome = "heartbeat_ms: 1000"});
  Client& passive = rig.join(kPassive, {.shard = GetParam(), .welcome = "heartbeat_ms: 1"});
  active.send_many(kToAllWaiters, 2);
  passive.send_many(kToAllWaiters, 2);
  rig.advance(10s);
  EXPECT_EQ(active.take(message_type::kHeartbeat).size(), 10U);
  EXPECT_EQ(passive.take(message_type::kHeartbeat).size(), 100U) << "no more often than every 100 ms";
}

TEST_P(Queues, APassiveSenderThatWasQuietForLongGetsNoHeartbeatOnceItIsHeld) {
  rig.reload(rules_with("max_wait_seconds: 2", "max_wait_seconds: 100"));
  Client& passive = rig.join(kPassive, {.shard = GetParam()});
  rig.advance(70s);
  passive.take(message_type::kHeartbeat);
  fill(rig, sender, rig.join(kWaiter));
  passive.send_many(kToAllWaiters, 2);
  rig.advance(15s);
  EXPECT_EQ(passive.take(message_type::kHeartbeat).size(), 0U);
}

TEST_P(Queues, APauseOfTheBrokerDoesNotUseUpTheWait) {
  Client& waiter = rig.join(kWaiter);
  const Ids queued = fill(rig, sender, waiter);
  const Ids more = sender.send_many(kToAllWaiters, 10);
  rig.settle();
  rig.clock.time += 1min;
  rig.advance(1s);
  waiter.read_on();
  rig.settle();
  EXPECT_EQ(waiter.take_ids(), queued + more);
}

TEST_P(Queues, AStageThatWeHoldBackHasNotStoppedWhileTheNextOneReads) {
  Client& stage = rig.join(kWaiter, {.shard = GetParam()});
  Client& last = rig.join(kWaiter);
  fill(rig, stage, last);
  Ids ids = fill(rig, sender, stage);
  for (int count = 0; count < 10; ++count) {
    stage.send(addressed(last));
    ids.push_back(sender.send(addressed(stage)));
  }
  for (int seconds = 0; seconds < 10; ++seconds) {
    last.socket.room_bytes = 1;
    rig.advance(1s);
  }
  last.read_on();
  stage.read_on();
  rig.settle();
  EXPECT_EQ(stage.take_ids(), ids);
}

TEST_P(Queues, ADroppedBatchCountsAndIsToldAsItsRecords) {
  Client& worker = rig.join(kWorker, {.welcome = "wants_loss_notices: true"});
  multiplexer::MessageBatch records;
  for (int count = 0; count < 17; ++count) records.add_message(make_message(kToAllWorkers).SerializeAsString());
  Message batch = make_message(kToAllWorkers);
  batch.set_batch(records.SerializeAsString());
  fill(rig, sender, worker);
  sender.send(batch);
  rig.settle();
  worker.read_on();
  rig.settle();
  EXPECT_EQ(rig.drops(DropReason::kQueueFull), 17U);
  EXPECT_EQ(take_one<multiplexer::LossNotice>(worker, message_type::kLossNotice).dropped(), 17U);

  worker.socket.reset = true;
  rig.settle();
  Client& next = rig.join(kWorker);
  next.stop_reading();
  sender.send(batch);
  rig.settle();
  next.socket.reset = true;
  rig.settle();
  EXPECT_EQ(rig.drops(DropReason::kPeerGone), 17U);
}

TEST_P(Queues, TheSenderGoesOnWhenThePeerItWaitsForLeaves) {
  Client& waiter = rig.join(kWaiter);
  Client& worker = rig.join(kWorker);
  fill(rig, sender, waiter);
  sender.send(kToAnyWaiter);
  const auto behind = sender.send(kToAnyWorker);
  rig.settle();
  EXPECT_EQ(worker.take_ids(), Ids{});
  waiter.socket.input_ended = true;
  rig.settle();
  EXPECT_EQ(worker.take_ids(), Ids{behind});
}

TEST_P(Queues, AReloadFromWaitToDropLetsTheSenderGoOn) {
  fill(rig, sender, rig.join(kWaiter));
  sender.send_many(kToAllWaiters, 3);
  rig.settle();
  rig.reload(rules_with("when_full: WAIT", ""));
  EXPECT_EQ(rig.drops(DropReason::kQueueFull), 2U);
}

TEST_P(Queues, AnyWaitsOnlyWhenAllAreFullAndBeforeItTurnsToALastResort) {
  Client& full = rig.join(kWaiter);
  Client& free = rig.join(kWaiter);
  Client& last_resort = rig.join(kWaiter, {.welcome = "routing { any: false last_resort: true }"});
  fill(rig, sender, full);
  const Ids ids = sender.send_many(kToAnyWaiter, 5);
  rig.settle();
  EXPECT_EQ(free.take_ids(), ids);

  fill(rig, sender, free);
  sender.send_many(kToAnyWaiter, 5);
  rig.advance(1s);
  EXPECT_EQ(last_resort.take_ids(), Ids{});
  rig.advance(2s);
  EXPECT_GE(last_resort.take_ids().size(), 3U);
  EXPECT_EQ(rig.all_drops(), 0U);
}

TEST_P(Queues, AHeldSenderThatEndsItsStreamLosesNothing) {
  Client& waiter = rig.join(kWaiter);
  const Ids queued = fill(rig, sender, waiter);
  const Ids more = sender.send_many(kToAnyWaiter, 20);
  sender.socket.input_ended = true;
  rig.advance(1s);
  waiter.read_on();
  rig.settle();
  EXPECT_EQ(waiter.take_ids(), queued + more);
  EXPECT_TRUE(sender.socket.closed);
}

TEST_P(Queues, HeldInputOfAReplacedConnectionIsCountedAsDiscarded) {
  fill(rig, sender, rig.join(kWaiter));
  sender.send(kToAnyWaiter);
  const std::size_t accepted_bytes = sender.socket.input.size();
  sender.send_many(kToAnyWaiter, 20);
  rig.settle();
  rig.join(kClient, {.id = sender.id});
  EXPECT_EQ(rig.total(&ShardCounters::received_messages), kQueueSize + 1);
  EXPECT_EQ(rig.total(&ShardCounters::discarded_input_bytes), sender.socket.input.size() - accepted_bytes);
}

TEST_P(Queues, HalfAFrameAtTheEndOfAStreamIsCountedAsDiscarded) {
  const std::size_t accepted_bytes = sender.socket.input.size();
  sender.send_many(kToAnyWorker, 1, 100);
  sender.socket.input.resize(accepted_bytes + 50);
  sender.socket.input_ended = true;
  rig.settle();
  EXPECT_EQ(rig.total(&ShardCounters::received_messages), 0U);
  EXPECT_EQ(rig.total(&ShardCounters::discarded_input_bytes), 50U);
}

// Each is like a program that finishes its sending before it reads.
void expect_no_deadlock(Rig& rig, Client& first, Client& second) {
  fill(rig, first, second);
  if (&first != &second) fill(rig, second, first);
  for (int count = 0; count < 10; ++count) {
    first.send(addressed(second));
    second.send(addressed(first));
  }
  rig.advance(1s);
  EXPECT_GT(rig.total(&ShardCounters::backlogged_connections), 0U);
  rig.advance(2s);
  EXPECT_EQ(rig.total(&ShardCounters::backlogged_connections), 0U);
  first.read_on();
  second.read_on();
  rig.settle();
  EXPECT_EQ(first.take_ids().size() + second.take_ids().size() + rig.drops(DropReason::kQueueFull),
            rig.total(&ShardCounters::received_messages));
}

TEST_P(Queues, PeersThatWaitOnEachOtherComeFree) {
  Client& first = rig.join(kWaiter);
  expect_no_deadlock(rig, first, rig.join(kWaiter, {.shard = GetParam()}));
}

TEST_P(Queues, APeerThatWaitsOnItselfComesFree) {
  Client& peer = rig.join(kWaiter, {.shard = GetParam()});
  expect_no_deadlock(rig, peer, peer);
}

TEST_P(Queues, PeersThatWaitOnEachOtherAndReadLoseNothing) {
  Client& first = rig.join(kWaiter);
  Client& second = rig.join(kWaiter, {.shard = GetParam()});
  first.send_many(kToAllWaiters, 200);
  second.send_many(kToAllWaiters, 200);
  for (int round = 0; round < 200; ++round) {
    first.socket.room_bytes = second.socket.room_bytes = 100;
    rig.settle();
  }
  EXPECT_EQ(first.take_ids().size(), 400U);
  EXPECT_EQ(second.take_ids().size(), 400U);
}

// The reader takes 2 MiB in each turn, and the senders bring 4 MiB.
TEST(FanIn, ManySendersCannotOutgrowTheQueueOfAReaderThatKeepsReading) {
  Rig rig(kRules);
  Client& waiter = rig.join(kWaiter);
  std::vector<Client*> senders;
  while (senders.size() < 32) senders.push_back(&rig.join(kClient));
  for (Client* const sender : senders) sender->send_many(kToAnyWaiter, 32, 32'000);
  std::size_t received = 0;
  std::int64_t most_bytes = 0;
  for (waiter.socket.room_bytes = 2 * kMiB; rig.can_step(0); waiter.socket.room_bytes = 2 * kMiB) {
    rig.step(0);
    received += waiter.take_ids().size();
    most_bytes = std::max<std::int64_t>(most_bytes, rig.shared.shards[0].counters.by_peer_type.read(
                                                        rig.controller.context().rules->table->find_peer_type(kWaiter),
                                                        &dataplane::PeerTypeGauges::queued_bytes));
  }
  EXPECT_EQ(received, 32U * 32);
  EXPECT_LE(most_bytes, 5 * std::int64_t{kMiB});
}

}  // namespace
}  // namespace mx::rig
