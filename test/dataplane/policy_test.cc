// When a queue is full, on its own.
#include "dataplane/queue/policy.h"

#include <gtest/gtest.h>

namespace mx::dataplane {
namespace {

constexpr std::uint64_t kMebibyte = 1 << 20;

TEST(QueuePolicy, TheDefaultIsCrowdedFrom1024FramesWaitsFrom64MiBAndDropsAfterFiveIdleSeconds) {
  const QueueLimits limits;
  const QueuePolicy policy{limits};
  EXPECT_EQ(policy.room({1023, kMebibyte}, {}), Room::kBlocked);
  EXPECT_EQ(policy.room({1024, kMebibyte}, {}), Room::kCrowded);
  EXPECT_EQ(policy.room({5'000'000, 64 * kMebibyte - 1}, std::chrono::hours(1)), Room::kCrowded);
  EXPECT_EQ(policy.room({1, 64 * kMebibyte}, std::chrono::milliseconds(4999)), Room::kFullHold);
  EXPECT_EQ(policy.room({1, 64 * kMebibyte}, std::chrono::seconds(5)), Room::kFullDrop);
}

TEST(QueuePolicy, QueuesThatFillOneAfterAnotherStayWithinTheirMemoryAndLeaveRoomForSmallOnes) {
  const QueueLimits limits;
  QueuePolicy policy{limits, 32 * kMebibyte};
  std::vector<std::uint64_t> sizes;
  while (sizes.size() < 1000) {
    QueueLoad load;
    for (; !policy.is_at_limit(load); policy.free_memory_bytes -= 1000) load = {1, 1, load.memory_bytes + 1000};
    sizes.push_back(load.memory_bytes);
  }
  EXPECT_GT(sizes[0], 25 * kMebibyte);
  EXPECT_GT(sizes[10], kMebibyte / 4);
  EXPECT_GT(policy.free_memory_bytes, -10 * static_cast<std::int64_t>(kMebibyte));
}

TEST(QueuePolicy, AStopLetsOnlyWaitingQueuesGrow) {
  const QueueLimits waiting{.frames = 4};
  const QueueLimits dropping{.frames = 4, .waits = false};
  EXPECT_FALSE((QueuePolicy{.limits = waiting, .is_stopping = true}.is_at_limit({1000, 100 * kMebibyte})));
  EXPECT_TRUE((QueuePolicy{.limits = waiting, .is_stopping = true}.is_at_limit({1000, 128 * kMebibyte})));
  EXPECT_TRUE((QueuePolicy{.limits = dropping, .is_stopping = true}.is_at_limit({4, 100})));
}

}  // namespace
}  // namespace mx::dataplane
