// In steady state a shard allocates nothing. This file replaces operator new for the whole test program.
#include <cstdlib>

#include "test/rig/sample.h"

namespace {

thread_local std::size_t allocations = 0;

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* const memory = std::malloc(std::max<std::size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(std::max<std::size_t>(bytes, 1));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace mx::rig {
namespace {

// The parameter is the number of shards. Allocations of the fake sockets would count too, so they keep their buffers.
class SteadyState : public testing::TestWithParam<unsigned> {
 protected:
  Client& join(std::uint32_t type, Joining joining = {}) {
    joining.shard = clients.size() % GetParam();
    clients.push_back(&rig.join(type, joining));
    clients.back()->socket.output.reserve(4 * kMiB);
    return *clients.back();
  }

  std::size_t allocations_while_settling() {
    const std::size_t before = allocations;
    rig.settle();
    return allocations - before;
  }

  // `round` must lead to `frames` at the peers.
  void expect_no_allocation(std::size_t frames, const std::function<void(std::size_t& counted)>& round) {
    constexpr int kWarmRounds = 40;
    std::size_t counted = 0;
    for (int index = 0; index < 2 * kWarmRounds; ++index) {
      if (index == kWarmRounds) counted = 0;
      round(counted);
      counted += allocations_while_settling();
      std::size_t arrived = 0;
      for (Client* const client : clients) arrived += client->take().size();
      ASSERT_EQ(arrived, frames);
    }
    EXPECT_EQ(counted, 0U);
  }

  Rig rig{kRules, {.shards = GetParam()}};
  std::vector<Client*> clients;
  Client& sender = join(kClient);
};

INSTANTIATE_TEST_SUITE_P(OnOneShardAndAcross, SteadyState, testing::Values(1, 3));

TEST_P(SteadyState, TheCountSeesTheAllocationsOfAWelcome) {
  rig.knock(kWorker);
  EXPECT_GT(allocations_while_settling(), 0U);
}

TEST_P(SteadyState, EveryWayOfRoutingAllocatesNothing) {
  Client& first = join(kWorker);
  join(kWorker, {.welcome = "key_filter { type: 201 pattern: 'k.*' }"});
  join(kWorker, {.dialect = proto::Dialect::kLegacy});
  expect_no_allocation(30 + 3 * 10 + 10 * (3 + 1 + 1), [&](std::size_t&) {
    sender.send_many(kToAnyWorker, 30, 100);
    sender.send_many(kToAllWorkers, 10, 100);
    for (char digit = '0'; digit <= '9'; ++digit) {
      sender.send(keyed(kToAllWorkers, {'k', digit}));
      sender.send(keyed(kToOwner, {'k', digit}));
      sender.send(addressed(first));
    }
  });
}

TEST_P(SteadyState, LargeFramesThatSpanReadsAllocateNothing) {
  join(kWorker);
  join(kWorker);
  expect_no_allocation(2 * 3, [&](std::size_t&) {
    for (const std::size_t bytes : {5000, 70'000, 300'000}) sender.send_many(kToAllWorkers, 1, bytes);
  });
}

TEST_P(SteadyState, DropsAndReportsAllocateNothing) {
  expect_no_allocation(20, [&](std::size_t&) {
    sender.send_many(kToAnyWorker, 10);
    sender.send_many(999, 10);
  });
}

TEST_P(SteadyState, FanningOutToBlockedPeersAllocatesNothing) {
  const std::array readers = {&join(kReader), &join(kReader)};
  expect_no_allocation(2 * 30, [&](std::size_t& counted) {
    for (Client* const reader : readers) reader->stop_reading();
    for (int burst = 0; burst < 3; ++burst) {
      sender.send_many(kToAllReaders, 10);
      counted += allocations_while_settling();
    }
    for (Client* const reader : readers) reader->read_on();
  });
}

TEST_P(SteadyState, WaitingForRoomAllocatesNothing) {
  Client& waiter = join(kWaiter);
  expect_no_allocation(30, [&](std::size_t& counted) {
    waiter.stop_reading();
    for (int burst = 0; burst < 3; ++burst) {
      sender.send_many(kToAnyWaiter, 10);
      counted += allocations_while_settling();
    }
    waiter.read_on();
  });
}

}  // namespace
}  // namespace mx::rig
