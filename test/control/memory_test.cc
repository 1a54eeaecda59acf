// --max-memory: queues are full sooner, large frames wait, and whoever makes no progress is shed.
#include <fmt/core.h>

#include "test/rig/sample.h"

namespace mx::rig {
namespace {

class MaxMemory : public testing::Test {
 protected:
  static constexpr std::int64_t kLimitBytes = 4 * kMiB;

  // Returns the most that the buffers took on the way.
  std::int64_t run_for_a_second() {
    std::int64_t most_bytes = 0;
    for (int round = 0; round < 1000; ++round, rig.clock.time += 1ms) {
      for (unsigned actor = 0; actor < rig.actors(); ++actor) {
        if (rig.can_step(actor)) rig.step(actor);
        most_bytes = std::max(most_bytes, rig.buffer_bytes());
      }
    }
    return most_bytes;
  }

  void expect_others_go_on() {
    const Ids ids = sender.send_many(kToAnyWorker, 3);
    rig.advance(100ms);
    EXPECT_EQ(worker.take_ids(), ids);
    EXPECT_FALSE(rig.shared.memory.exceeded());
  }

  Rig rig{kRules, {.shards = 2, .max_memory_bytes = kLimitBytes}};
  Client& sender = rig.join(kClient);
  Client& worker = rig.join(kWorker, {.shard = 1});
};

TEST_F(MaxMemory, AStalledReaderIsFullAtHalfOfItWhileAHealthyOneLosesNothing) {
  Client& stalled = rig.join(kHoarder, {.shard = 1});
  Client& healthy = rig.join(kHoarder);
  stalled.stop_reading();
  const Ids ids = sender.send_many(kToAllHoarders, 2000, 10'000);
  EXPECT_LT(run_for_a_second(), kLimitBytes);
  EXPECT_EQ(healthy.take_ids(), ids);
  stalled.read_on();
  expect_others_go_on();
  EXPECT_EQ(stalled.take_ids().size() + rig.drops(DropReason::kQueueFull), ids.size());
}

TEST_F(MaxMemory, TheLargestQueueIsFullFirst) {
  Client& large = rig.join(kHoarder, {.shard = 1});
  Client& small = rig.join(kHoarder);
  for (const auto& [peer, count] : {std::pair(&large, 600), std::pair(&small, 10)}) {
    peer->stop_reading();
    Message message = addressed(*peer);
    message.set_message(std::string(3000, 'x'));
    for (int index = 0; index < 2 * count; ++index, rig.settle()) sender.send(message);
  }
  EXPECT_GT(rig.drops(DropReason::kQueueFull), 0U);
  small.read_on();
  rig.settle();
  EXPECT_EQ(small.take_ids().size(), 20U);
}

TEST_F(MaxMemory, AReaderThatIsWaitedForIsNeverClosedForItsQueue) {
  rig.reload(rules_with("queue_size: 4 when_full: WAIT", "when_full: WAIT"));
  Client& waiter = rig.join(kWaiter, {.shard = 1});
  const Ids ids = sender.send_many(kToAllWaiters, 60, 256 * kKiB);
  for (int round = 0; round < 200; ++round, rig.advance(10ms)) waiter.socket.room_bytes = 100 * kKiB;
  EXPECT_EQ(waiter.take_ids(), ids);
}

TEST_F(MaxMemory, SendersWhoseFramesDoNotFitTogetherTakeTurnsAndLoseNothing) {
  for (unsigned index = 0; index < 40; ++index)
    rig.join(kClient, {.shard = index % 2}).send_many(kToAnyWorker, 1, 400 * kKiB);
  EXPECT_LT(run_for_a_second(), kLimitBytes + std::int64_t{kMiB});
  EXPECT_EQ(worker.take_ids().size(), 40U);
}

TEST_F(MaxMemory, ManySendersOfLargeFramesWaitForASlowReaderAndNobodyIsClosed) {
  Client& reader = rig.join(kReader, {.shard = 1});
  reader.stop_reading();
  for (unsigned index = 0; index < 100; ++index)
    rig.join(kClient, {.shard = index % 2}).send_many(kToAllReaders, 2, 100 * kKiB);
  for (int round = 0; round < 300; ++round, rig.advance(10ms)) {
    reader.socket.room_bytes = round < 150 ? 0 : 200 * kKiB;
    ASSERT_LE(rig.buffer_bytes(), kLimitBytes + 200 * std::int64_t{kKiB});
  }
  EXPECT_EQ(rig.closes(CloseReason::kMemoryLimit), 0U);
  EXPECT_EQ(reader.take_ids().size(), 200U);
}

TEST_F(MaxMemory, AWideFanOutOfSmallRunsIsCutIntoTurns) {
  std::vector<Client*> readers;
  while (readers.size() < 100) readers.push_back(&rig.join(kReader));
  for (int count = 0; count < 60; ++count) {
    sender.send(kToAllReaders, std::string(2000, 'x'));
    sender.send(kToAnyWorker);
  }
  std::int64_t most_bytes = 0;
  rig.weather.meanwhile = [&] { most_bytes = std::max(most_bytes, rig.buffer_bytes()); };
  rig.advance(100ms);
  rig.weather = {};
  EXPECT_LT(most_bytes, kLimitBytes);
  EXPECT_EQ(readers.back()->take_ids().size(), 60U);
}

TEST_F(MaxMemory, TheUnwelcomedAndThoseThatMakeNoProgressAreShedBeforeAReaderWithALargerQueue) {
  Client& reader = rig.join(kReader);
  reader.stop_reading();
  const Ids ids = sender.send_many(kToAllReaders, 100, 10'000);
  for (unsigned index = 0; index < 60; ++index) {
    Client& half = index < 30 ? rig.connect({.shard = index % 2}) : rig.join(kClient, {.shard = index % 2});
    if (index >= 30) half.send(kToAnyWorker);
    half.send(index < 30 ? message_type::kWelcome : kToAnyWorker, std::string(200 * kKiB, 'x'));
    half.socket.input.pop_back();
    rig.advance(10ms);
  }
  EXPECT_GT(rig.closes(CloseReason::kMemoryLimit), 40U);
  reader.read_on();
  rig.advance(100ms);
  EXPECT_EQ(reader.take_ids(), ids);
  worker.take();
  expect_others_go_on();
}

TEST_F(MaxMemory, ACrowdOfStalledReadersWithOneFrameEachIsShedAfterTheDefaultWait) {
  for (unsigned index = 0; index < 30; ++index) {
    Client& stalled = rig.join(kHoarder, {.shard = index % 2});
    stalled.stop_reading();
    Message message = addressed(stalled);
    message.set_message(std::string(200 * kKiB, 'x'));
    sender.send(message);
  }
  EXPECT_LT(run_for_a_second(), kLimitBytes + 2 * std::int64_t{kMiB});
  rig.advance(3s);
  EXPECT_EQ(rig.closes(CloseReason::kMemoryLimit), 0U);
  rig.advance(8s);
  EXPECT_GT(rig.closes(CloseReason::kMemoryLimit), 0U);
  expect_others_go_on();
}

TEST_F(MaxMemory, ConnectionsCountAndTakeAQuarterAtMost) {
  for (int index = 0; index < 2000; ++index) rig.connect();
  rig.advance(100ms);
  EXPECT_GT(rig.closes(CloseReason::kConnectionLimit), 0U);
  EXPECT_NEAR(rig.shared.memory.used_bytes(), kLimitBytes / 4.0, 2000);
  expect_others_go_on();
}

TEST_F(MaxMemory, PartialFramesCountEvenBeforeAWelcome) {
  Client& stranger = rig.connect();
  stranger.send(message_type::kWelcome, std::string(10 * kMiB, 'x'));
  stranger.socket.input.pop_back();
  run_for_a_second();
  EXPECT_TRUE(stranger.socket.closed);
  EXPECT_EQ(rig.closes(CloseReason::kMemoryLimit), 1U);
  expect_others_go_on();
}

std::string expressions(int count) {
  std::string filter = "key_filter { type: 205";
  for (int index = 0; index < count; ++index) filter += fmt::format(" pattern: '[ab]{}[cd]'", index);
  return filter + " }";
}

TEST_F(MaxMemory, FiltersCount) {
  for (int index = 0; index < 40; ++index) {
    rig.knock(kHoarder, {.welcome = expressions(40)});
    rig.advance(10ms);
  }
  EXPECT_GT(rig.closes(CloseReason::kMemoryLimit), 0U);
  EXPECT_LE(rig.shared.memory.used_bytes(), rig.shared.memory.limit_bytes());
}

TEST_F(MaxMemory, FiltersThatWouldTakeOverAQuarterAreRefused) {
  rig.knock(kHoarder, {.welcome = expressions(1000)});
  rig.advance(100ms);
  EXPECT_EQ(rig.closes(CloseReason::kRefused), 1U);
  expect_others_go_on();
}

// Each has a few bytes left to read, in a block that was full.
TEST_F(MaxMemory, HeldInputCountsByWhatItsBlocksTake) {
  fill(rig, sender, rig.join(kWaiter));
  Client& held = rig.knock(kClient);
  held.send(message_type::kHeartbeat, std::string(100 * kKiB, 'x'));
  held.send_many(kToAnyWaiter, 2);
  rig.advance(100ms);
  EXPECT_GT(rig.shared.input_budget.used_bytes(), 100 * std::int64_t{kKiB});
}

TEST_F(MaxMemory, MemoryThatNoConnectionHoldsShedsNobodyAndStopsNobody) {
  Client& bystander = rig.join(kHoarder);
  bystander.stop_reading();
  sender.send_many(kToAllHoarders, 10, 64 * kKiB);
  rig.settle();
  const std::shared_ptr<void> on_its_way = rig.shared.memory.borrow(kLimitBytes);
  const Ids ids = sender.send_many(kToAnyWorker, 100, 100);
  rig.advance(100ms);
  EXPECT_EQ(worker.take_ids(), ids);
  EXPECT_FALSE(bystander.socket.closed);
}

TEST_F(MaxMemory, NothingMoreIsReadWhileTheControlThreadIsLate) {
  rig.freeze(rig.control_thread());
  sender.send(kToAnyWorker, std::string(20 * kMiB, 'x'));
  run_for_a_second();
  EXPECT_LT(sender.socket.handed_bytes, kLimitBytes + kMiB);
  EXPECT_TRUE(sender.socket.paused);
}

}  // namespace
}  // namespace mx::rig
