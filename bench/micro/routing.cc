// Whole turns of real shards over a transport that costs nothing: all that a message costs outside the kernel.
#include <benchmark/benchmark.h>

#include "bench/micro/events.h"
#include "bench/micro/free_transport.h"
#include "dataplane/shard/shard.h"
#include "proto/reserved.h"

namespace mxbench::micro {
namespace {

using namespace mx::dataplane;

struct Load {
  const char* whom = "ALL";
  unsigned consumers = 1;
  unsigned keys = 0;
  unsigned patterns = 0;
  unsigned types = 1;   // taken in turn
  unsigned shards = 1;  // consumers are on the last
};

class Shards {
 public:
  explicit Shards(const Load& load) : shared_({.shards = load.shards}, clock_), transports_(load.shards) {
    std::string text = R"(peer { type: 200 name: "P" is_passive: true } peer { type: 201 name: "C" is_passive: true })";
    for (unsigned type = kEventType; type < kEventType + load.types; ++type) {
      const std::string number = std::to_string(type);
      text += "type { type: " + number + " name: 'T" + number + "' to { peer: 'C' whom: " + load.whom + " } }";
    }
    rules_ = std::make_shared<RulesTable>(mx::proto::parse_rules(text, "micro.rules"), nullptr);
    for (unsigned index = 0; index < load.shards; ++index) {
      shards_.emplace_back(shared_, index, transports_[index], rules_).start();
    }
    WireFilters wire;
    wire.Add()->set_type(kEventType);
    for (unsigned number = 0; number < load.patterns; ++number) wire[0].add_pattern(pattern_number(number));
    join(0, kSenderId, 200, nullptr);
    for (unsigned consumer = 0; consumer < load.consumers; ++consumer) {
      join(load.shards - 1, 1000 + consumer, 201, load.patterns > 0 ? std::make_shared<KeyFilters>(wire) : nullptr);
    }
  }

  void route(std::string_view frames) {
    transports_.front().input = frames;
    while (std::count_if(shards_.begin(), shards_.end(), [](Shard& shard) { return shard.turn(); }) > 0) {
    }
  }
  std::uint64_t sent_bytes() const { return transports_.back().sent_bytes; }

 private:
  void join(unsigned shard, std::uint64_t id, std::uint32_t type, std::shared_ptr<const KeyFilters> filters) {
    FreeTransport& transport = transports_[shard];
    const StreamId stream = transport.streams++;
    transport.events->on_open(stream, {}, Listener::kPlain);
    transport.events->on_data(stream, mx::proto::make_frame(event_body(0, "", mx::proto::message_type::kWelcome)));
    const AddPeer change{{id, {stream, shard, 1}, rules_->find_peer_type(type), {}, std::move(filters)}};
    ++changes_;
    for (PerShard& shard : shared_.shards) shard.commands.push({changes_, change});
    route({});
  }

  SystemClock clock_;
  SharedState shared_;
  std::vector<FreeTransport> transports_;
  std::shared_ptr<const RulesTable> rules_;
  std::deque<Shard> shards_;
  ChangeNumber changes_ = 0;
};

// An iteration is one 100-byte event.
void route(benchmark::State& state, const Load& load) {
  constexpr unsigned kEventsPerRead = 1000;
  Shards shards(load);
  std::vector<std::string> reads(std::max(load.keys / kEventsPerRead, 1U));
  for (unsigned event = 0; event < reads.size() * kEventsPerRead; ++event) {
    reads[event / kEventsPerRead] += mx::proto::make_frame(
        event_body(100, load.keys > 0 ? key_number(event % load.keys) : "", kEventType + event % load.types));
  }
  for (const std::string& read : reads) shards.route(read);

  std::uint64_t due_bytes = shards.sent_bytes();
  for (std::size_t turn = 0; state.KeepRunningBatch(kEventsPerRead); ++turn) {
    shards.route(reads[turn % reads.size()]);
    due_bytes += reads[turn % reads.size()].size();
  }
  if (shards.sent_bytes() < due_bytes) state.SkipWithError("not every event was delivered");
}
BENCHMARK_CAPTURE(route, one_to_one, Load{});
BENCHMARK_CAPTURE(route, four_types_in_turn, Load{.types = 4});
BENCHMARK_CAPTURE(route, across_shards, Load{.shards = 2});
BENCHMARK_CAPTURE(route, all_of_16, Load{.consumers = 16});
BENCHMARK_CAPTURE(route, any_of_16, (Load{.whom = "ANY", .consumers = 16}));
BENCHMARK_CAPTURE(route, owner_of_16, (Load{.whom = "OWNER", .consumers = 16, .keys = 10'000}));
BENCHMARK_CAPTURE(route, recurring_keys, (Load{.keys = 10'000, .patterns = 10'000}));

// What each further shard adds to a turn that finds nothing.
void idle_turn(benchmark::State& state) {
  const SystemClock clock;
  SharedState shared({.shards = static_cast<unsigned>(state.range())}, clock);
  FreeTransport transport;
  Shard shard(shared, 0, transport, std::make_shared<RulesTable>(mx::proto::RulesFile{}, nullptr));
  shard.start();
  for (auto _ : state) benchmark::DoNotOptimize(shard.turn());
}
BENCHMARK(idle_turn)->Arg(2)->Arg(8)->Arg(32);

}  // namespace
}  // namespace mxbench::micro
