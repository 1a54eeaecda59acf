// The key index behind the key cache, and the timing wheel.
#include <benchmark/benchmark.h>

#include "bench/micro/events.h"
#include "dataplane/routing/peer_table.h"
#include "dataplane/shard/timing_wheel.h"

namespace mxbench::micro {
namespace {

// A key that no cache has seen, against this many peers with this many patterns each.
void key_index(benchmark::State& state, std::string (*pattern_of)(std::size_t)) {
  const auto count = static_cast<std::size_t>(state.range(0));
  const std::size_t patterns = count * state.range(1);
  const mx::dataplane::SystemClock clock;
  mx::dataplane::PeerTable peers;
  for (std::size_t peer = 0; peer < count; ++peer) {
    mx::dataplane::WireFilters wire;
    wire.Add()->set_type(kEventType);
    for (std::size_t number = peer; number < patterns; number += count) wire[0].add_pattern(pattern_of(number));
    peers.add({.id = peer + 1,
               .filters = std::make_shared<mx::dataplane::KeyFilters>(wire, mx::dataplane::FilterLimits{clock})});
  }
  std::vector<std::string> keys;
  for (std::size_t number = 0; number < patterns; ++number) keys.push_back(key_number(number * 7919 % patterns));

  mx::dataplane::PeerGroup& group = *peers.group(mx::dataplane::kUnknownPeerType);
  mx::dataplane::KeySearch search;
  for (std::size_t turn = 0; state.KeepRunning(); ++turn) {
    mx::dataplane::MatchAllowance allowance(clock, std::chrono::seconds(1));
    search.restart();
    group.key_index(kEventType)->find(keys[turn % patterns], group.members(), group.version(), search, allowance);
  }
  if (search.subscribers.size() != 1) state.SkipWithError("a key must have one subscriber");
}

std::string plain_key(std::size_t number) { return R"(orders\.)" + std::to_string(number) + R"(\.new)"; }
std::string inner_text(std::size_t number) { return R"([^.]+\.)" + std::to_string(number) + R"(\.[^.]+)"; }
BENCHMARK_CAPTURE(key_index, prefix, pattern_number)->Args({1, 10'000})->Args({1000, 10});
BENCHMARK_CAPTURE(key_index, plain, plain_key)->Args({4000, 64})->Args({4000, 65});
BENCHMARK_CAPTURE(key_index, inner, inner_text)->Args({1, 1000})->Args({1000, 1});

// An iteration is one timer that fires and is set again, among this many.
void wheel(benchmark::State& state) {
  mx::dataplane::Instant now;
  mx::dataplane::TimingWheel timers(now);
  for (std::uint32_t id = 0; id < state.range(); ++id) timers.set(id, now + std::chrono::milliseconds(id % 3000));
  while (state.KeepRunningBatch(state.range())) {
    now += std::chrono::seconds(3);
    timers.advance(now, [&](std::uint32_t id) { timers.set(id, now + std::chrono::milliseconds(1 + id % 3000)); });
  }
}
BENCHMARK(wheel)->Arg(1000)->Arg(100'000);

}  // namespace
}  // namespace mxbench::micro
