// The histogram and the ledger, on which every figure and every check of mxbench rests.
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <random>

#include "bench/histogram.h"
#include "bench/ledger.h"
#include "bench/workload.h"

namespace mxbench {
namespace {

TEST(Histogram, PercentilesAreAtMostAFractionAboveTheExactOnes) {
  std::mt19937_64 random(1);
  std::vector<std::uint64_t> values(100'000);
  Histogram histogram;
  for (auto& value : values) {
    const auto shift = random() % 64;
    value = random() >> shift;
    histogram.add(value);
  }
  std::sort(values.begin(), values.end());
  for (const std::size_t rank : {1, 5000, 20'000, 50'000, 90'000, 99'000, 99'990, 100'000}) {
    const std::uint64_t exact = values[rank - 1];
    const std::uint64_t reported = histogram.percentile((static_cast<double>(rank) - 0.5) / 1000);
    EXPECT_GE(reported, exact);
    EXPECT_LE(reported - exact, exact / 256);
  }
}

TEST(Histogram, HoldsTheExtremes) {
  Histogram histogram;
  EXPECT_EQ(histogram.percentile(50), 0U);
  histogram.add(0);
  histogram.add(std::numeric_limits<std::uint64_t>::max());
  EXPECT_EQ(histogram.percentile(50), 0U);
  EXPECT_EQ(histogram.percentile(100), std::numeric_limits<std::uint64_t>::max());
}

TEST(Ledger, RecoversNumbersFromSlotsAcrossManyLaps) {
  Ledger ledger(4, 1, 1);
  for (std::uint64_t number = 0; number < 100; number += 4) {
    ledger.add_sent(4);
    for (std::uint64_t slot = 0; slot < 4; ++slot) {
      EXPECT_EQ(ledger.add_arrival(0, slot), number + slot);
    }
    ledger.settle();
    EXPECT_EQ(ledger.in_flight(), 0U);
  }
}

TEST(Ledger, MessageToAllIsSettledByItsLastCopy) {
  Ledger ledger(8, 3, 3);
  ledger.add_sent(1);
  ledger.add_arrival(2, 0);
  ledger.add_arrival(0, 0);
  ledger.settle();
  EXPECT_EQ(ledger.missing(), 1U);
  EXPECT_THROW(ledger.add_arrival(0, 0), std::runtime_error);
  ledger.add_arrival(1, 0);
  ledger.settle();
  EXPECT_EQ(ledger.settled(), 1U);
}

TEST(Ledger, ConsumersOfAnyMayOvertakeEachOtherButNotShareAMessage) {
  Ledger ledger(8, 3, 1);
  ledger.add_sent(3);
  ledger.add_arrival(0, 1);
  ledger.settle();
  EXPECT_EQ(ledger.settled(), 0U);
  ledger.add_arrival(1, 0);
  ledger.settle();
  EXPECT_EQ(ledger.settled(), 2U);
  EXPECT_THROW(ledger.add_arrival(2, 1), std::runtime_error);
  ledger.add_arrival(1, 2);
  EXPECT_THROW(ledger.add_arrival(2, 2), std::runtime_error);
}

TEST(Result, GeneratorIsTheLimitOnlyWhenBusierThanABrokerWithTimeToSpare) {
  const auto limited = [](double generator, double cpu, std::optional<Seconds> busy = {}) {
    return Result{
        .elapsed = Seconds(1), .generator_busy = Seconds(generator), .broker_cpu = Seconds(cpu), .broker_busy = busy}
        .generator_was_limit();
  };
  EXPECT_TRUE(limited(0.95, 0.6));
  EXPECT_FALSE(limited(0.99, 0.97));
  EXPECT_FALSE(limited(0.7, 0.8));
  EXPECT_FALSE(limited(0.3, 0.2));
  EXPECT_TRUE(limited(0.95, 1.0, Seconds(0.5)));  // A broker that polls.
}

}  // namespace
}  // namespace mxbench
