// The contract of LeaseStore, held against both implementations.
#include <numeric>
#include <set>
#include <thread>

#include "multiplexer/cluster/etcd_lease_store.h"
#include "test/cluster/etcd_server.h"
#include "test/cluster/stepped.h"

namespace multiplexer::cluster {
namespace {

using Partitions = std::vector<std::uint32_t>;
using Leases = std::vector<Lease>;
constexpr Duration kTtl = 10s;

// `one` and `two` are what two processes would have.
class LeaseStoreContract : public ::testing::TestWithParam<std::string> {
 protected:
  static void TearDownTestSuite() { server.reset(); }

  void SetUp() override {
    if (GetParam() == "Memory") {
      one = two = std::make_shared<MemoryLeaseStore>(time.clock());
      return;
    }
    if (!server && !EtcdServer::installed()) GTEST_SKIP() << "etcd is not installed";
    if (!server) server = std::make_unique<EtcdServer>();
    static int tests = 0;
    const EtcdOptions options{{server->endpoint()}, "/test" + std::to_string(++tests) + "/", 30s};
    one = std::make_shared<EtcdLeaseStore>(options, time.clock());
    two = std::make_shared<EtcdLeaseStore>(options, time.clock());
  }

  // With both reading the group first, as running nodes do.
  void pass(Duration span) {
    one->leases(group);
    two->leases(group);
    time.advance(span);
  }

  static inline std::unique_ptr<EtcdServer> server;
  FakeClock time;
  std::shared_ptr<LeaseStore> one;
  std::shared_ptr<LeaseStore> two;
  const LeaseGroup group{"shop", "orders", 64};
};

INSTANTIATE_TEST_SUITE_P(Stores, LeaseStoreContract, ::testing::Values("Memory", "Etcd"),
                         [](const auto& instance) { return instance.param; });

TEST_P(LeaseStoreContract, MembersAreListedByIdUntilTheyLeave) {
  const Member high{~NodeId{0}, "high", {{"orders", 64, false}, {"stock", 8, true}}};
  Member low{9, "low", {}};
  one->heartbeat("shop", high, 1h);
  two->heartbeat("shop", low, 1h);
  one->heartbeat("shop2", {5, "elsewhere", {}}, 1h);
  EXPECT_EQ(two->members("shop"), (std::vector{low, high}));

  low.groups = {{"orders", 64, true}};
  two->heartbeat("shop", low, 1h);
  one->leave("shop", high.id);
  EXPECT_EQ(one->members("shop"), std::vector{low});
}

TEST_P(LeaseStoreContract, SilentMemberExpiresAndCanReturn) {
  const Member silent{1, "silent", {}};
  const Member beating{2, "beating", {}};
  one->heartbeat("shop", silent, 1s);
  EXPECT_TRUE(testing::eventually([&] {
    time.advance(100ms);
    two->heartbeat("shop", beating, 1s);
    return two->members("shop") == std::vector{beating};
  }));
  one->heartbeat("shop", silent, 1h);
  EXPECT_EQ(two->members("shop").at(0), silent);
}

TEST_P(LeaseStoreContract, HeldPartitionIsNotGivenToAnother) {
  const Leases first = one->acquire(group, 1, Partitions{10, 2}, kTtl);
  ASSERT_EQ(first.size(), 2u);
  EXPECT_EQ(first[0], (Lease{2, 1, first[0].token}));
  EXPECT_GT(first[0].token, 0u);
  const Leases second = two->acquire(group, 2, Partitions{2, 3, 10}, kTtl);
  ASSERT_EQ(second.size(), 1u);
  EXPECT_EQ(two->leases(group), (Leases{first[0], second[0], first[1]}));
  EXPECT_EQ(one->renew(group, 1, kTtl), first);
}

TEST_P(LeaseStoreContract, LeaseLastsExactlyItsTimeFromTheLastRenewal) {
  const Leases first = one->acquire(group, 1, Partitions{0}, kTtl);
  pass(kTtl - 1ns);
  one->renew(group, 1, kTtl);
  pass(kTtl - 1ns);
  EXPECT_EQ(two->acquire(group, 2, Partitions{0}, kTtl), Leases{});
  pass(1ns);
  EXPECT_EQ(two->leases(group), Leases{});
  const Leases second = two->acquire(group, 2, Partitions{0}, kTtl);
  ASSERT_EQ(second.size(), 1u);
  EXPECT_GT(second[0].token, first.at(0).token);
  EXPECT_EQ(one->renew(group, 1, kTtl), Leases{});
}

TEST_P(LeaseStoreContract, LateRenewalKeepsWhatNobodyTook) {
  const Leases first = one->acquire(group, 1, Partitions{0, 1}, kTtl);
  pass(kTtl);
  EXPECT_EQ(two->acquire(group, 2, Partitions{0}, kTtl).size(), 1u);
  EXPECT_EQ(one->renew(group, 1, kTtl), Leases{first.at(1)});
  EXPECT_EQ(two->acquire(group, 2, Partitions{1}, kTtl), Leases{});
}

TEST_P(LeaseStoreContract, ReleaseFreesAtOnceButOnlyWithTheCurrentToken) {
  const Leases first = one->acquire(group, 1, Partitions{7}, kTtl);
  one->release(group, first);
  const Leases second = two->acquire(group, 2, Partitions{7}, kTtl);
  EXPECT_GT(second.at(0).token, first.at(0).token);
  one->release(group, first);
  EXPECT_EQ(one->leases(group), second);
}

TEST_P(LeaseStoreContract, HolderAcquiresAgainWithAHigherToken) {
  const Leases first = one->acquire(group, 1, Partitions{7}, kTtl);
  EXPECT_GT(one->acquire(group, 1, Partitions{7}, kTtl).at(0).token, first.at(0).token);
}

TEST_P(LeaseStoreContract, GroupsAreIndependent) {
  one->acquire(group, 1, Partitions{0}, kTtl);
  EXPECT_EQ(two->acquire({"shop", "orders2", 8}, 2, Partitions{0}, kTtl).size(), 1u);
  EXPECT_EQ(two->acquire({"bank", "orders", 8}, 2, Partitions{0}, kTtl).size(), 1u);
  EXPECT_EQ(one->leases(group).size(), 1u);
}

TEST_P(LeaseStoreContract, AnotherNumberOfPartitionsIsRefused) {
  one->acquire(group, 1, Partitions{0}, kTtl);
  const LeaseGroup other{"shop", "orders", 128};
  EXPECT_HAS(error_of([&] { two->acquire(other, 2, Partitions{100}, kTtl); }), "has 64 partitions, not 128");
  EXPECT_THROW(two->leases(other), StoreError);
}

TEST_P(LeaseStoreContract, BadArgumentsAreRefused) {
  EXPECT_HAS(error_of([&] { one->leases({"shop", "a/b"}); }), "context \"a/b\"");
  EXPECT_HAS(error_of([&] { one->members(""); }), "service");
  EXPECT_HAS(error_of([&] { one->acquire(group, 1, Partitions{64}, kTtl); }), "partition 64");
  EXPECT_HAS(error_of([&] { one->acquire(group, 1, Partitions{3, 3}, kTtl); }), "repeated");
  EXPECT_HAS(error_of([&] { one->acquire(group, 1, Partitions(65), kTtl); }), "at most 64");
}

TEST_P(LeaseStoreContract, FullBatchTakesOverFromManyExpiredHolders) {
  Partitions all(kMaxLeaseParallelism);
  std::iota(all.begin(), all.end(), 0);
  for (std::uint32_t partition = 0; partition < 20; ++partition) {
    one->acquire(group, 100 + partition, Partitions{partition}, kTtl);
  }
  pass(kTtl);
  const Leases taken = two->acquire(group, 2, all, kTtl);
  EXPECT_EQ(taken.size(), all.size());
  two->release(group, taken);
  EXPECT_EQ(one->leases(group), Leases{});
}

TEST_P(LeaseStoreContract, RacingNodesNeverShareAPartition) {
  std::vector<std::future<Leases>> racers;
  for (NodeId node = 1; node <= 6; ++node) {
    racers.push_back(std::async(std::launch::async, [this, node] {
      Leases won;
      for (std::uint32_t partition = 0; partition < 16; partition += 2) {
        const Leases taken =
            (node % 2 == 0 ? one : two)->acquire(group, node, Partitions{partition, partition + 1}, kTtl);
        won.insert(won.end(), taken.begin(), taken.end());
      }
      return won;
    }));
  }
  std::multiset<std::uint32_t> won;
  for (auto& racer : racers) {
    for (const Lease& lease : racer.get()) won.insert(lease.partition);
  }
  for (std::uint32_t partition = 0; partition < 16; ++partition) EXPECT_EQ(won.count(partition), 1u) << partition;
}

}  // namespace
}  // namespace multiplexer::cluster
