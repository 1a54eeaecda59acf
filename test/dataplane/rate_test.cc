// max_messages_per_second and max_bytes_per_second.
#include "test/dataplane/fresh.h"

namespace mx::rig {
namespace {

class Rates : public testing::Test {
 protected:
  std::size_t routed_after(Duration time) {
    rig.advance(time);
    ids = ids + reader.take_ids();
    return ids.size();
  }

  static constexpr std::uint32_t kCounted = 110;
  static constexpr std::uint32_t kWeighed = 111;
  Rig rig{kRules + std::string(R"(peer { type: 110 name: "COUNTED" max_messages_per_second: 1000 }
                                  peer { type: 111 name: "WEIGHED" max_bytes_per_second: 100000 })")};
  Client& reader = rig.join(kReader);
  Ids ids;
};

TEST_F(Rates, ABurstOfATenthOfASecondPassesAndTheRestFollowsInOrder) {
  Client& sender = rig.join(kCounted);
  rig.advance(5s);
  const Ids sent = sender.send_many(kToAllReaders, 2000);
  EXPECT_EQ(routed_after(0s), 100U);
  EXPECT_NEAR(routed_after(1s), 1097, 3);
  routed_after(1s);
  EXPECT_EQ(ids, sent);
}

TEST_F(Rates, EachConnectionHasItsOwnAndOthersAreNotSlowed) {
  for (const std::uint32_t type : {kCounted, kCounted, kClient}) rig.join(type).send_many(kToAllReaders, 500);
  EXPECT_EQ(routed_after(0s), 700U);
}

TEST_F(Rates, AFrameLargerThanTheBurstTakesItsTime) {
  rig.join(kWeighed).send_many(kToAllReaders, 2, 200'000);
  EXPECT_EQ(routed_after(1850ms), 0U);
  EXPECT_EQ(routed_after(100ms), 1U);
  EXPECT_EQ(routed_after(2s), 2U);
}

TEST_F(Rates, ABatchCountsAsItsRecords) {
  Client& sender = rig.join(kCounted);
  for (int batch = 0; batch < 3; ++batch) sender.send(batch_of(sender.id, kToAllReaders, Texts(1000, "a")));
  EXPECT_EQ(routed_after(850ms), 1U);
  EXPECT_EQ(routed_after(100ms), 2U);
}

TEST_F(Rates, AReloadOrAStopLetsAHeldSenderGoOn) {
  rig.join(kCounted).send_many(kToAllReaders, 5000);
  rig.join(kWeighed).send_many(kToAllReaders, 5, 100'000);
  EXPECT_EQ(routed_after(0s), 100U);
  rig.reload(rules_with("max_messages_per_second: 1000", "", rig.rules_file));
  EXPECT_EQ(routed_after(0s), 5000U);
  rig.controller.stop();
  EXPECT_EQ(routed_after(0s), 5005U);
}

}  // namespace
}  // namespace mx::rig
