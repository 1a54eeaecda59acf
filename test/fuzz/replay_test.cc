// Runs each fuzz target on its seeds and on seeded mutations of them. The TCP tests do that for packets.cc.
#include <google/protobuf/stubs/logging.h>
#include <gtest/gtest.h>

#include "test/fuzz/targets.h"
#include "test/proto/inputs.h"

namespace mx::fuzz {
namespace {

class Replay : public ::testing::TestWithParam<const Target*> {};

TEST_P(Replay, SeedsAndTheirMutationsBreakNothing) {
  constexpr std::size_t kRuns = 500;
  const google::protobuf::LogSilencer silencer;
  const std::vector<std::string> seeds = GetParam()->seeds();
  proto::testing::Inputs inputs(1);
  for (std::size_t run = 0; run < kRuns; ++run) {
    const std::string input = run < seeds.size() ? seeds[run] : inputs.mutated(seeds[run % seeds.size()]);
    ASSERT_NO_THROW(GetParam()->run(input)) << ::testing::PrintToString(input);
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Replay, ::testing::ValuesIn(kTargets),
                         [](const auto& each) { return each.param->name; });

}  // namespace
}  // namespace mx::fuzz
