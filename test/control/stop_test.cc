// The polite stop and its leaving notice.
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

class Stop : public testing::Test {
 protected:
  Client& join_understanding() { return rig.join(kClient, {.welcome = "understands_leaving: true"}); }

  bool still_routes() {
    const auto id = sender.send(kToAnyWorker);
    rig.settle();
    return worker.take_ids() == Ids{id};
  }

  Rig rig{kRules, {.shards = 2}, {.drain_time = 6s}};
  Client& sender = rig.join(kClient);
  Client& worker = rig.join(kWorker, {.shard = 1});
};

TEST_F(Stop, ClosesTheDoorAndTheUnwelcomedAndRoutesOn) {
  Client& unwelcomed = rig.connect();
  rig.freeze(rig.worker(control::Lane::kSmallFilters));
  Client& compiling = rig.knock(kWorker, {.welcome = "key_filter { type: 200 pattern: 'a.*' }"});
  rig.settle();
  rig.controller.stop();
  rig.thaw(rig.worker(control::Lane::kSmallFilters));
  rig.settle();
  EXPECT_TRUE(unwelcomed.socket.closed && compiling.socket.closed && rig.connect().socket.closed);
  EXPECT_TRUE(rig.controller.context().status.read().stopping);
  EXPECT_TRUE(still_routes());
}

TEST_F(Stop, TellsOnlyThoseWhoUnderstandAndRoutesUntilTheyAreDone) {
  Client& first = join_understanding();
  Client& second = join_understanding();
  Client& third = join_understanding();
  rig.controller.stop();
  rig.advance(1s);
  const auto notice = take_one<multiplexer::LeavingNotice>(first, message_type::kLeaving);
  EXPECT_EQ(notice.multiplexer_id(), kBrokerId);
  EXPECT_EQ(notice.seconds(), 3);
  EXPECT_TRUE(sender.take().empty());

  first.send(message_type::kLeavingDone);
  second.socket.input_ended = true;
  rig.advance(500ms);
  EXPECT_TRUE(still_routes());
  third.send(message_type::kLeavingDone);
  rig.advance(200ms);
  EXPECT_TRUE(worker.socket.output_ended);
  EXPECT_EQ(rig.all_drops(), 0U);
}

TEST_F(Stop, EndsRoutingAtHalfTimeWhenAPeerNeverAnswers) {
  join_understanding();
  rig.controller.stop();
  rig.advance(2900ms);
  EXPECT_TRUE(still_routes());
  rig.advance(200ms);
  EXPECT_FALSE(still_routes());
  EXPECT_EQ(rig.drops(DropReason::kClosing), 1U);
}

TEST_F(Stop, RoutesForAsLongAsInputKeepsComing) {
  rig.controller.stop();
  for (int round = 0; round < 40; ++round) {
    ASSERT_TRUE(still_routes()) << round;
    rig.advance(50ms);
  }
  rig.advance(200ms);
  EXPECT_FALSE(still_routes());
}

TEST_F(Stop, AShardThatIsNotRunningIsNotQuiet) {
  rig.freeze(0);
  const Ids ids = sender.send_many(kToAnyWorker, 3);
  rig.controller.stop();
  rig.advance(1s);
  rig.thaw(0);
  rig.advance(1s);
  EXPECT_EQ(worker.take_ids(), ids);
}

TEST_F(Stop, EachGetsItsQueueThenEndOfStreamAndTheBrokerQuitsWhenAllHaveClosed) {
  const Ids queued = fill(rig, sender, worker);
  rig.controller.stop();
  rig.advance(500ms);
  EXPECT_TRUE(sender.socket.output_ended);
  EXPECT_FALSE(worker.socket.output_ended);
  worker.read_on();
  rig.settle();
  EXPECT_EQ(worker.take_ids(), queued);
  EXPECT_TRUE(worker.socket.output_ended);
  sender.socket.input_ended = worker.socket.input_ended = true;
  rig.advance(20ms);
  EXPECT_TRUE(rig.has_quit());
  EXPECT_EQ(rig.all_drops(), 0U);
}

TEST_F(Stop, AConnectionStaysForASecondAfterAllIsAcknowledged) {
  worker.socket.unacknowledged_bytes = 1;
  rig.controller.stop();
  rig.advance(3s);
  EXPECT_TRUE(sender.socket.closed);
  worker.socket.unacknowledged_bytes = 0;
  rig.advance(900ms);
  EXPECT_FALSE(worker.socket.closed);
  rig.advance(200ms);
  EXPECT_TRUE(rig.has_quit());
}

TEST_F(Stop, WhatIsLeftAtTheDeadlineIsCounted) {
  fill(rig, sender, worker);
  rig.controller.stop();
  rig.advance(5900ms);
  EXPECT_FALSE(rig.has_quit());
  rig.advance(200ms);
  EXPECT_TRUE(rig.has_quit());
  EXPECT_EQ(rig.drops(DropReason::kClosing), kQueueSize);
}

class SlowStop : public Stop {
 protected:
  // The reader takes one message a second. Returns how many seconds the stop took.
  static int stop_with_backlog(Rig& rig, std::size_t messages, Ids& missing) {
    Client& reader = rig.join(kReader);
    reader.stop_reading();
    missing = rig.join(kClient).send_many(kToAllReaders, messages, 1000);
    rig.controller.stop();
    int seconds = 0;
    for (; !rig.has_quit(); ++seconds, rig.advance(1001ms)) reader.socket.room_bytes = 1030;
    missing.erase(missing.begin(), missing.begin() + std::ssize(reader.take_ids()));
    return seconds;
  }

  Ids missing;
};

TEST_F(SlowStop, GoesOnWhileAQueueMakesProgress) {
  EXPECT_LE(stop_with_backlog(rig, 15, missing), 17);
  EXPECT_EQ(missing, Ids{});
}

TEST_F(SlowStop, For25SecondsAtMost) {
  EXPECT_NEAR(stop_with_backlog(rig, 100, missing), 25, 1);
  EXPECT_EQ(rig.drops(DropReason::kClosing), missing.size());
}

TEST_F(SlowStop, NotPastADeadlineThatWasGiven) {
  Rig strict{kRules, {}, {.drain_time = 6s, .extended_drain_time = 6s}};
  EXPECT_EQ(stop_with_backlog(strict, 100, missing), 6);
}

TEST_F(Stop, GoesOnWhileThePeerAcknowledgesWhatItsSocketTook) {
  worker.socket.unacknowledged_bytes = 12;
  rig.controller.stop();
  for (; worker.socket.unacknowledged_bytes > 0; --worker.socket.unacknowledged_bytes) {
    rig.advance(1s);
    ASSERT_FALSE(worker.socket.closed);
  }
  rig.advance(1100ms);
  EXPECT_TRUE(rig.has_quit());
}

TEST_F(Stop, APauseOfTheBrokerIsNeitherQuietNorTimeUsed) {
  rig.controller.stop();
  rig.settle();
  rig.clock.time += 1min;
  rig.advance(20ms);
  EXPECT_TRUE(still_routes());
}

TEST_F(Stop, WhatAHeldSenderHasWrittenIsQueuedEvenIfRoomComesOnlyAfterRoutingHasEnded) {
  Client& waiter = rig.join(kWaiter, {.shard = 1});
  const Ids queued = fill(rig, sender, waiter);
  const Ids held = sender.send_many(kToAnyWaiter, 100, 1000);
  rig.settle();
  rig.controller.stop();
  rig.advance(4s);
  waiter.read_on();
  rig.settle();
  EXPECT_EQ(waiter.take_ids(), queued + held);
}

TEST_F(Stop, ASecondSignalQuitsAtOnceAndHeldInputIsCounted) {
  fill(rig, sender, rig.join(kWaiter, {.shard = 1}));
  sender.send_many(kToAnyWaiter, 10);
  rig.controller.stop();
  rig.settle();
  rig.controller.stop();
  rig.settle();
  EXPECT_TRUE(rig.has_quit());
  EXPECT_EQ(rig.drops(DropReason::kClosing), kQueueSize + 10);
  EXPECT_EQ(rig.total(&ShardCounters::received_messages), kQueueSize + 10);
}

TEST_F(Stop, ALossNoticeGoesOutBeforeEndOfStream) {
  Client& asker = rig.join(kWorker, {.welcome = "wants_loss_notices: true"});
  fill(rig, sender, asker);
  sender.send(addressed(asker));
  rig.controller.stop();
  rig.advance(1s);
  asker.read_on();
  rig.settle();
  EXPECT_EQ(take_one<multiplexer::LossNotice>(asker, message_type::kLossNotice).total(), 1U);
  EXPECT_TRUE(asker.socket.output_ended);
}

}  // namespace
}  // namespace mx::rig
