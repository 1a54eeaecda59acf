// A mailbox between two real threads.
#include <benchmark/benchmark.h>

#include <thread>

#include "dataplane/memory/block_pool.h"

namespace mxbench::micro {
namespace {

// An iteration is one chunk there and back: what a turn pays to reach another shard, however many frames it carries.
void mailbox_round_trip(benchmark::State& state) {
  using mx::dataplane::Block;
  mx::dataplane::MpscList<Block> there;
  mx::dataplane::MpscList<Block> back;
  mx::dataplane::BlockPool pool;
  Block* const chunk = pool.allocate(1);
  const std::jthread other([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (Block* const taken = there.take_all()) back.push(taken);
    }
  });
  for (auto _ : state) {
    there.push(chunk);
    while (back.take_all() == nullptr) {
    }
  }
  pool.release(chunk);
}
BENCHMARK(mailbox_round_trip)->UseRealTime();

}  // namespace
}  // namespace mxbench::micro
