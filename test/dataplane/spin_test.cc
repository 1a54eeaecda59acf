// How long an idle shard spins, on a clock that the test advances.
#include "dataplane/shard/spin.h"

#include <gtest/gtest.h>

namespace mx::dataplane {
namespace {

using std::chrono::microseconds;

class Spinner {
 public:
  explicit Spinner(BusyPoll bounds) : spin_(bounds) {}

  // Work, and then a lull of so many microseconds with a turn in each. Returns how many of them passed awake.
  int spun_in_lull(int lull_us) {
    EXPECT_FALSE(spin_.is_over(true, now_));
    int spun_us = 0;
    while (spun_us < lull_us && !spin_.is_over(false, now_ + microseconds(spun_us))) ++spun_us;
    now_ += microseconds(lull_us);
    return spun_us;
  }

 private:
  Spin spin_;
  Instant now_;
};

TEST(Spin, GrowsWhileWorkKeepsComingWithinTheLongestAndFallsBackAfterOneLongLull) {
  Spinner shard({microseconds(50), microseconds(200)});
  EXPECT_EQ(shard.spun_in_lull(100), 50);
  EXPECT_EQ(shard.spun_in_lull(100), 100);
  EXPECT_EQ(shard.spun_in_lull(10), 10);
  EXPECT_EQ(shard.spun_in_lull(190), 190);
  EXPECT_EQ(shard.spun_in_lull(500), 200);
  EXPECT_EQ(shard.spun_in_lull(500), 50);
}

TEST(Spin, RareQueriesWithQuickRepliesDoNotLengthenIt) {
  Spinner shard({microseconds(50), microseconds(200)});
  for (int query = 0; query < 3; ++query) {
    EXPECT_EQ(shard.spun_in_lull(20), 20);
    EXPECT_EQ(shard.spun_in_lull(5000), 50);
  }
}

TEST(Spin, AGivenTimeStaysAsItIs) {
  for (const int given_us : {0, 30}) {
    Spinner shard({microseconds(given_us), microseconds(given_us)});
    for (const int lull_us : {40, 40, 1000, 40}) EXPECT_EQ(shard.spun_in_lull(lull_us), given_us);
  }
  EXPECT_EQ(Spinner({Duration::max(), Duration::max()}).spun_in_lull(100'000), 100'000);
}

}  // namespace
}  // namespace mx::dataplane
