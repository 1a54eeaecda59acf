// ServiceMembership, RouteTable and PartitionOwnership, stepped on a fake clock.
#include <random>
#include <set>

#include "test/cluster/stepped.h"

namespace multiplexer::cluster {
namespace {

using Ownership = SteppedTest;

TEST(ClusterOptionsCheck, DefaultsHoldAndMistakesAreNamed) {
  EXPECT_EQ(error_of([] { ClusterOptions().validate(); }), "");
  EXPECT_HAS(error_of([] { ClusterOptions{.renew_interval = 5s}.validate(); }), "under half of lease_ttl");
  EXPECT_HAS(error_of([] { ClusterOptions{.member_ttl = 3s}.validate(); }), "heartbeat_interval");
  EXPECT_HAS(error_of([] { ClusterOptions{.drain_timeout = -1s}.validate(); }), "drain_timeout");
  EXPECT_HAS(error_of([] { ClusterOptions{.lease_parallelism = 65}.validate(); }), "lease_parallelism");
  EXPECT_HAS(error_of([] { LeaseGroup{"shop", "orders", 4097}.validate(); }), "1 to 4096");
}

TEST(RouteTableView, LeaseOfAFormerMemberHasNoOwner) {
  const LeaseGroup group{"shop", "orders", 4};
  const std::vector<Member> members = {{1, "serving", {{"orders", 4, false}}},
                                       {2, "draining", {{"orders", 4, true}}},
                                       {3, "elsewhere", {{"stock", 4, false}}}};
  const std::vector<Lease> leases = {{0, 1, 10}, {1, 2, 11}, {2, 9, 12}};
  const RouteTable routes(group, members, leases);
  EXPECT_EQ(routes.owner(0), leases[0]);
  EXPECT_EQ(routes.owner(1), leases[1]);
  EXPECT_FALSE(routes.owner(2));
  EXPECT_FALSE(routes.owner(3));
  EXPECT_EQ(routes.members().size(), 2u);
  for (std::uint32_t partition = 0; partition < 4; ++partition) EXPECT_EQ(routes.assignee(partition), 1u);
}

TEST_F(Ownership, MembershipCostsTheSameForAnyNumberOfGroups) {
  SteppedNode& node = join();
  std::deque<PartitionOwnership> more;
  for (int group = 0; group < 5; ++group) more.emplace_back(node.membership, "group" + std::to_string(group), 8);
  EXPECT_HAS(error_of([&] { PartitionOwnership twice(node.membership, "group0"); }), "already in");
  node.step();
  for (PartitionOwnership& ownership : more) {
    ownership.reconcile();
    ownership.notify();
    ownership.renew();
    EXPECT_EQ(ownership.owned().size(), 8u);
  }
  EXPECT_EQ(node.link.calls["heartbeat"], 1);
  EXPECT_EQ(node.link.calls["members"], 1);
}

TEST_F(Ownership, NodesShareByRendezvousInBoundedBatches) {
  options.lease_parallelism = 5;
  for (int count = 0; count < 3; ++count) join();
  settle();
  const NodeId ids[] = {1, 2, 3};
  for (std::uint32_t partition = 0; partition < kSteppedPartitions; ++partition) {
    for (SteppedNode& node : nodes) {
      EXPECT_EQ(node.ownership.claim(partition).valid(), rendezvous_owner(ids, partition) == node.membership.node());
      EXPECT_EQ(node.ownership.routes()->owner(partition)->holder, rendezvous_owner(ids, partition));
    }
  }
  EXPECT_EQ(nodes[0].link.largest_batch, 5u);
}

TEST_F(Ownership, CallbacksBracketTheClaims) {
  SteppedNode& first = join();
  first.on_gain = [&](const Lease& lease) { EXPECT_FALSE(first.ownership.claim(lease.partition)); };
  first.on_loss = [&](const Lease& lease) {
    EXPECT_FALSE(first.ownership.claim(lease.partition));
    EXPECT_EQ(store.leases(first.ownership.group()).at(lease.partition), lease) << "released before on_loss";
  };
  settle();
  SteppedNode& second = join();
  settle();
  ASSERT_EQ(first.losses.size(), second.gains.size());
  ASSERT_FALSE(first.losses.empty());
  for (std::size_t index = 0; index < first.losses.size(); ++index) {
    EXPECT_EQ(first.losses[index].second, LossReason::kHandedOver);
    EXPECT_GT(second.gains[index].token, first.losses[index].first.token);
  }
}

TEST_F(Ownership, HandoverWaitsForWorkInHand) {
  SteppedNode& first = join();
  settle();
  const std::uint32_t partition = partition_of(key_of(2, 2), kSteppedPartitions);
  Claim work = first.ownership.claim(partition);
  SteppedNode& second = join();
  settle();
  pass(9s);
  EXPECT_TRUE(work.valid());
  EXPECT_FALSE(first.ownership.claim(partition));
  EXPECT_FALSE(second.ownership.claim(partition));
  work = {};
  settle();
  EXPECT_TRUE(second.ownership.claim(partition));
}

TEST_F(Ownership, HandoverGoesOnAtTheDrainTimeout) {
  SteppedNode& first = join();
  settle();
  const std::uint32_t partition = partition_of(key_of(2, 2), kSteppedPartitions);
  const Claim work = first.ownership.claim(partition);
  SteppedNode& second = join();
  settle();
  pass(10s);
  EXPECT_FALSE(work.valid());
  EXPECT_EQ(first.losses.back().second, LossReason::kDrainTimeout);
  EXPECT_GT(second.ownership.claim(partition).token(), work.token());
}

TEST_F(Ownership, FrozenOwnerStopsByItsClockAlone) {
  SteppedNode& node = join();
  settle();
  const Claim work = node.ownership.claim(0);
  time.advance(7s - 1ns);
  EXPECT_TRUE(work.valid());
  time.advance(1ns);
  EXPECT_FALSE(work.valid());
  EXPECT_FALSE(node.ownership.claim(0));
  EXPECT_EQ(store.leases(node.ownership.group()).size(), kSteppedPartitions) << "stopped only after the expiry";
}

TEST_F(Ownership, SlowRenewalCountsFromWhenItWasSent) {
  SteppedNode& node = join();
  settle();
  node.link.before_answer = [&] { time.advance(5s); };
  EXPECT_EQ(node.ownership.renew().duration, 5s);
  time.advance(2s);
  EXPECT_FALSE(node.ownership.claim(0));
}

TEST_F(Ownership, RenewalThatComesTooLateRevivesNothing) {
  SteppedNode& node = join();
  settle();
  const Claim work = node.ownership.claim(0);
  time.advance(6s);
  node.link.before_answer = [&] { time.advance(2s); };
  EXPECT_EQ(node.ownership.renew().lost, kSteppedPartitions);
  EXPECT_FALSE(work.valid());
}

TEST_F(Ownership, StoreOutageIsReportedAndRecoveredFrom) {
  SteppedNode& node = join();
  settle();
  const std::uint64_t token = node.ownership.claim(0).token();
  node.link.cut = true;
  pass(6s);
  EXPECT_EQ(node.rounds.back().leases, kSteppedPartitions);
  EXPECT_EQ(node.rounds.back().failed, kSteppedPartitions);
  EXPECT_HAS(node.errors.back(), "cut off");
  EXPECT_TRUE(node.losses.empty());
  pass(1s);
  ASSERT_EQ(node.losses.size(), kSteppedPartitions);
  EXPECT_EQ(node.losses[0].second, LossReason::kExpired);
  node.link.cut = false;
  settle();
  EXPECT_GT(node.ownership.claim(0).token(), token);
}

TEST_F(Ownership, LeaseRemovedFromTheStoreIsLostAtTheNextRound) {
  SteppedNode& node = join();
  settle();
  const Claim work = node.ownership.claim(0);
  store.release(node.ownership.group(), std::vector{node.gains.at(0)});
  EXPECT_EQ(node.ownership.renew().lost, 1u);
  EXPECT_FALSE(work.valid());
  node.ownership.notify();
  EXPECT_EQ(node.losses.at(0).second, LossReason::kTaken);
}

TEST_F(Ownership, AcquireWhoseAnswerWasLostIsRepeated) {
  SteppedNode& node = join();
  node.link.before_answer = [] { throw StoreError("timed out"); };
  node.step();
  EXPECT_TRUE(node.gains.empty());
  node.link.before_answer = nullptr;
  settle();
  EXPECT_EQ(node.ownership.owned().size(), kSteppedPartitions);
}

TEST_F(Ownership, ReconcileEndsAtItsTimeoutAndTheNextGoesOn) {
  options.reconcile_timeout = 1s;
  SteppedNode& node = join();
  node.link.before_answer = [&] { time.advance(1s); };
  node.step();
  EXPECT_EQ(node.gains.size(), options.lease_parallelism);
  EXPECT_HAS(node.errors.at(0), "reconcile_timeout");
  node.step();
  EXPECT_EQ(node.gains.size(), kSteppedPartitions);
}

TEST_F(Ownership, FailedGainIsNotServedAndIsTriedAgain) {
  SteppedNode& node = join();
  node.on_gain = [](const Lease& lease) {
    if (lease.partition == 3) throw std::runtime_error("no disk");
  };
  settle();
  EXPECT_FALSE(node.ownership.claim(3));
  EXPECT_HAS(node.errors.at(0), "partition 3: no disk");
  node.on_gain = nullptr;
  settle();
  EXPECT_TRUE(node.ownership.claim(3));
  EXPECT_TRUE(node.losses.empty());
}

TEST_F(Ownership, CrashedNodesPartitionsMoveWhenItsLeaseEnds) {
  SteppedNode& crashed = join();
  SteppedNode& survivor = join();
  settle();
  crashed.frozen = true;
  pass(9s);
  EXPECT_LT(survivor.ownership.owned().size(), kSteppedPartitions);
  pass(1s);
  EXPECT_EQ(survivor.ownership.owned().size(), kSteppedPartitions);
}

TEST_F(Ownership, DrainServesUntilTheOthersKnowThenHandsOver) {
  SteppedNode& leaving = join();
  SteppedNode& staying = join();
  settle();
  leaving.ownership.begin_drain();
  settle();
  EXPECT_FALSE(leaving.ownership.owned().empty());
  EXPECT_FALSE(leaving.ownership.drained());
  pass(1s);
  EXPECT_TRUE(leaving.ownership.drained());
  EXPECT_EQ(staying.ownership.owned().size(), kSteppedPartitions);
}

TEST_F(Ownership, StopLeavesALeaseWithWorkInHandToExpire) {
  SteppedNode& node = join();
  settle();
  const Claim work = node.ownership.claim(5);
  node.ownership.stop();
  EXPECT_FALSE(work.valid());
  EXPECT_EQ(node.losses.size(), kSteppedPartitions);
  EXPECT_EQ(store.leases(node.ownership.group()), std::vector{node.gains.at(5)});
}

// Each save takes 2 s, and all of them together several leases' time.
class SlowHandover : public SteppedTest {
 protected:
  void SetUp() override {
    join();
    settle();
    join().step();
    nodes[0].membership.read();
    nodes[0].ownership.reconcile();
    nodes[0].ownership.renew();
    nodes[0].on_loss = [this](const Lease& lease) {
      if (nodes[1].ownership.claim(lease.partition)) overtaken.insert(lease.partition);
      time.advance(2s);
      nodes[0].membership.heartbeat();
      nodes[0].ownership.renew();
      nodes[1].step();
    };
  }

  std::size_t handed_over() const {
    return std::ranges::count_if(nodes[0].losses, [this](const auto& loss) {
      if (loss.second != LossReason::kHandedOver) return false;
      EXPECT_FALSE(overtaken.contains(loss.first.partition)) << "two owners of " << loss.first.partition;
      return true;
    });
  }

  std::set<std::uint32_t> overtaken;
};

TEST_F(SlowHandover, StopKeepsTheLeasesWhileTheStateIsSaved) {
  nodes[0].ownership.stop();
  EXPECT_GT(handed_over(), 10u);
  EXPECT_TRUE(overtaken.empty());
}

TEST_F(SlowHandover, LeaseThatLapsesMeanwhileIsNotCalledHandedOver) {
  nodes[0].link.cut = true;
  nodes[0].ownership.notify();
  EXPECT_GT(handed_over(), 0u);
  EXPECT_FALSE(overtaken.empty());
}

TEST_F(Ownership, NodeWithAnotherPartitionCountTakesNothingAndSaysWhy) {
  SteppedNode& right = join();
  settle();
  SteppedNode& wrong = join(64);
  settle();
  EXPECT_EQ(right.ownership.owned().size(), kSteppedPartitions);
  EXPECT_TRUE(wrong.gains.empty());
  EXPECT_HAS(wrong.errors.at(0), "has 32 partitions, not 64");
}

// Each node's five steps run in any order, with cuts, lost answers and leaps of time between and inside them.
TEST_F(Ownership, RandomSchedulesNeverShowTwoOwners) {
  std::mt19937 random(8);
  for (int count = 0; count < 4; ++count) {
    join().link.before_answer = [&] {
      if (random() % 8 == 0) time.advance(random() % 4000 * 1ms);
      if (random() % 8 == 0) throw StoreError("answer lost");
    };
  }
  std::vector<std::uint64_t> highest(kSteppedPartitions);
  int handovers = 0;
  for (int turn = 0; turn < 6000; ++turn) {
    SteppedNode& node = nodes[random() % nodes.size()];
    const std::function<void()> steps[] = {[&] { node.membership.heartbeat(); }, [&] { node.membership.read(); },
                                           [&] { node.ownership.renew(); }, [&] { node.ownership.reconcile(); },
                                           [&] { node.ownership.notify(); }};
    steps[random() % 5]();
    if (random() % 50 == 0) node.link.cut = random() % 3 == 0;
    time.advance(random() % 200 * 1ms);

    std::vector<int> owners(kSteppedPartitions);
    for (const SteppedNode& any : nodes) {
      for (const Lease& lease : any.ownership.owned()) {
        ASSERT_EQ(++owners[lease.partition], 1) << "turn " << turn;
        ASSERT_GE(lease.token, highest[lease.partition]) << "turn " << turn;
        handovers += std::exchange(highest[lease.partition], lease.token) != lease.token;
      }
    }
  }
  EXPECT_GT(handovers, 300);

  for (SteppedNode& node : nodes) {
    node.link.cut = false;
    node.link.before_answer = nullptr;
  }
  pass(11s);
  std::size_t served = 0;
  for (const SteppedNode& node : nodes) {
    served += node.ownership.owned().size();
    EXPECT_EQ(node.gains.size() - node.losses.size(), node.ownership.owned().size());
  }
  EXPECT_EQ(served, kSteppedPartitions);
}

}  // namespace
}  // namespace multiplexer::cluster
