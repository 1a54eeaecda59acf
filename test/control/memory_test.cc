// --max-memory: whoever holds the most is shed, and the others go on.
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

TEST_F(MaxMemory, AStalledReaderIsShedAndItsQueueCountedWhileAHealthyOneLosesNothing) {
  Client& stalled = rig.join(kHoarder, {.shard = 1});
  Client& healthy = rig.join(kHoarder);
  stalled.stop_reading();
  const Ids ids = sender.send_many(kToAllHoarders, 2000, 10'000);
  EXPECT_LT(run_for_a_second(), kLimitBytes + 2 * std::int64_t{kMiB});
  EXPECT_TRUE(stalled.socket.closed);
  EXPECT_EQ(rig.closes(CloseReason::kMemoryLimit), 1U);
  EXPECT_GT(rig.drops(DropReason::kPeerGone), 100U);
  EXPECT_EQ(healthy.take_ids(), ids);
  expect_others_go_on();
}

TEST_F(MaxMemory, OnlyTheOneThatHoldsTheMostIsShed) {
  Client& small = rig.join(kHoarder);
  Client& large = rig.join(kHoarder, {.shard = 1});
  for (const auto& [peer, count] : {std::pair(&small, 10), std::pair(&large, 60)}) {
    peer->stop_reading();
    Message message = addressed(*peer);
    message.set_message(std::string(64 * kKiB, 'x'));
    for (int index = 0; index < count; ++index) sender.send(message);
  }
  rig.advance(100ms);
  expect_others_go_on();
  EXPECT_TRUE(large.socket.closed);
  small.read_on();
  rig.settle();
  EXPECT_EQ(small.take_ids().size(), 10U);
}

TEST_F(MaxMemory, AllWhoShareTheSameBlocksAreShed) {
  for (unsigned index = 0; index < 4; ++index) rig.join(kHoarder, {.shard = index % 2}).stop_reading();
  sender.send_many(kToAllHoarders, 100, 64 * kKiB);
  run_for_a_second();
  EXPECT_EQ(rig.closes(CloseReason::kMemoryLimit), 4U);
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

TEST_F(MaxMemory, FiltersCount) {
  std::string filter = "key_filter { type: 205";
  for (int index = 0; index < 1000; ++index) filter += fmt::format(" pattern: 'a.rather.long.topic.{}.*'", index);
  Client& greedy = rig.knock(kHoarder, {.welcome = filter + " }"});
  rig.advance(100ms);
  EXPECT_TRUE(greedy.socket.closed);
  EXPECT_EQ(rig.closes(CloseReason::kMemoryLimit), 1U);
  expect_others_go_on();
}

// Each has a few bytes left to read, in a block that was full.
TEST_F(MaxMemory, HeldInputCountsByWhatItsBlocksTake) {
  Client& waiter = rig.join(kWaiter);
  fill(rig, sender, waiter);
  for (int index = 0; index < 60; ++index) {
    Client& held = rig.knock(kClient);
    held.send(message_type::kHeartbeat, std::string(100 * kKiB, 'x'));
    held.send_many(kToAnyWaiter, 2);
    rig.advance(10ms);
  }
  EXPECT_GT(rig.closes(CloseReason::kMemoryLimit), 0U);
  expect_others_go_on();
}

TEST_F(MaxMemory, MemoryThatNoConnectionHoldsShedsNobodyAndStopsNobody) {
  Client& bystander = rig.join(kHoarder);
  bystander.stop_reading();
  sender.send_many(kToAllHoarders, 10, 64 * kKiB);
  rig.settle();
  const std::shared_ptr<void> on_its_way = rig.shared.memory.borrow(kLimitBytes);
  const Ids ids = sender.send_many(kToAnyWorker, 100, 10'000);
  rig.advance(100ms);
  EXPECT_EQ(worker.take_ids(), ids);
  EXPECT_FALSE(bystander.socket.closed);
}

TEST_F(MaxMemory, NothingMoreIsReadWhileTheControlThreadIsLate) {
  rig.join(kHoarder).stop_reading();
  rig.freeze(rig.control_thread());
  sender.send_many(kToAllHoarders, 2000, 10'000);
  EXPECT_LT(run_for_a_second(), kLimitBytes + std::int64_t{kMiB});
  EXPECT_TRUE(sender.socket.paused);
}

}  // namespace
}  // namespace mx::rig
