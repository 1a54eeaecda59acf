// The key index behind the key cache, and the timing wheel.
#include <benchmark/benchmark.h>

#include "bench/micro/events.h"
#include "dataplane/routing/filter_watch.h"
#include "dataplane/routing/peer_table.h"
#include "dataplane/shard/timing_wheel.h"

namespace mxbench::micro {
namespace {

// A key that no cache has seen, against 10,000 patterns shared out among this many peers.
void key_index(benchmark::State& state) {
  constexpr std::size_t kPatterns = 10'000;
  const auto count = static_cast<std::size_t>(state.range());
  const mx::dataplane::SystemClock clock;
  mx::dataplane::Instant now;
  mx::dataplane::FilterWatch watch(clock, now);
  mx::dataplane::PeerTable peers;
  for (std::size_t peer = 0; peer < count; ++peer) {
    mx::dataplane::WireFilters wire;
    wire.Add()->set_type(kEventType);
    for (std::size_t number = peer; number < kPatterns; number += count) wire[0].add_pattern(pattern_number(number));
    peers.add({.id = peer + 1, .filters = std::make_shared<mx::dataplane::KeyFilters>(wire)});
  }
  std::vector<std::string> keys;
  for (std::size_t number = 0; number < kPatterns; ++number) keys.push_back(key_number(number * 7919 % kPatterns));

  mx::dataplane::PeerGroup& group = *peers.group(mx::dataplane::kUnknownPeerType);
  std::vector<mx::dataplane::Peer*> subscribers;
  const auto find = [&](const std::string& key) {
    group.key_index(kEventType)->find(key, kEventType, group.members(), group.version(), watch, subscribers);
  };
  std::for_each(keys.begin(), keys.end(), find);  // RE2 builds its states on first use
  now = mx::dataplane::Instant::max();            // and the watch does not hold that against the peer
  for (std::size_t turn = 0; state.KeepRunning(); ++turn) find(keys[turn % kPatterns]);
  if (subscribers.size() != 1) state.SkipWithError("a key must have one subscriber");
}
BENCHMARK(key_index)->Arg(1)->Arg(1000);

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
