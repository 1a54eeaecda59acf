// Whole turns of real shards over a transport that costs nothing: all that a message costs outside the kernel.
#include <benchmark/benchmark.h>

#include <bitset>

#include "bench/drivers/driver.h"
#include "bench/micro/events.h"
#include "bench/micro/free_transport.h"
#include "bench/rules.h"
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
  const char* type_settings = "";
};

class Shards {
 public:
  Shards(const std::string& rules, unsigned count)
      : shared_({.shards = count}, clock_),
        transports_(count),
        rules_(std::make_shared<RulesTable>(mx::proto::parse_rules(rules, "micro.rules"), nullptr)) {
    for (unsigned index = 0; index < count; ++index) {
      shards_.emplace_back(shared_, index, transports_[index], rules_).start();
    }
  }

  // Input for a stream of the first shard, whose output waits for the next route().
  void give(StreamId stream, std::string_view frames) { transports_.front().events->on_data(stream, frames); }

  void route(std::string_view frames) {
    transports_.front().input = frames;
    while (std::count_if(shards_.begin(), shards_.end(), [](Shard& shard) { return shard.turn(); }) > 0) {
    }
  }
  std::uint64_t sent_bytes() const { return transports_.back().sent_bytes; }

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

 private:
  SystemClock clock_;
  SharedState shared_;
  std::vector<FreeTransport> transports_;
  std::shared_ptr<const RulesTable> rules_;
  std::deque<Shard> shards_;
  ChangeNumber changes_ = 0;
};

std::string rules_of(const Load& load) {
  std::string text = R"(peer { type: 200 name: "P" is_passive: true } peer { type: 201 name: "C" is_passive: true })";
  for (unsigned type = kEventType; type < kEventType + load.types; ++type) {
    const std::string number = std::to_string(type);
    text += "type { type: " + number + " name: 'T" + number + "' " + load.type_settings +
            " to { peer: 'C' whom: " + load.whom + " } }";
  }
  return text;
}

std::shared_ptr<const KeyFilters> compile(const WireFilters& wire) {
  const SystemClock clock;
  return std::make_shared<KeyFilters>(wire, FilterLimits{clock});
}

void join_peers(Shards& shards, const Load& load) {
  WireFilters wire;
  wire.Add()->set_type(kEventType);
  for (unsigned number = 0; number < load.patterns; ++number) wire[0].add_pattern(pattern_number(number));
  shards.join(0, kSenderId, 200, nullptr);
  for (unsigned consumer = 0; consumer < load.consumers; ++consumer) {
    shards.join(load.shards - 1, 1000 + consumer, 201, load.patterns > 0 ? compile(wire) : nullptr);
  }
}

// An iteration is one 100-byte event.
void route(benchmark::State& state, const Load& load) {
  constexpr unsigned kEventsPerRead = 1000;
  Shards shards(rules_of(load), load.shards);
  join_peers(shards, load);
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
BENCHMARK_CAPTURE(route, keyed, Load{.keys = 10'000});
BENCHMARK_CAPTURE(route, latest, (Load{.whom = "ALL latest: true", .keys = 10'000}));
BENCHMARK_CAPTURE(route, retained, (Load{.keys = 10'000, .type_settings = "retain: true"}));
BENCHMARK_CAPTURE(route, recurring_keys, (Load{.keys = 10'000, .patterns = 10'000}));

// Joins as the peer whose welcome is the frame `greeting`.
void join_as(Shards& shards, unsigned shard, const std::string& greeting) {
  multiplexer::MultiplexerMessage message;
  multiplexer::WelcomeMessage welcome;
  message.ParseFromString(greeting.substr(mx::proto::kHeaderBytes));
  welcome.ParseFromString(message.message());
  shards.join(shard, welcome.id(), welcome.type(),
              welcome.key_filter().empty() ? nullptr : compile(welcome.key_filter()));
}

// The peers and frames of `mxbench mixed`. An iteration is one event, and a turn reads a burst from each sender.
void route_mixed(benchmark::State& state, unsigned shard_count) {
  const auto driver = make_mxd_driver({.shape = Shape::kMixed});
  Shards shards(make_rules(0), shard_count);
  for (unsigned index = 0; index < Feed::kSenders; ++index) {
    join_as(shards, 0, driver->greeting({Role::kProducer, index}));
  }
  for (unsigned index = 0; index < Feed::kConsumers; ++index) {
    join_as(shards, shard_count - 1, driver->greeting({Role::kConsumer, index}));
  }

  constexpr unsigned kEventsPerTurn = Feed::kSenders * Feed::kBurstEvents;
  const std::vector<std::string> bursts = build_feed_bursts(*driver);
  std::vector<std::uint64_t> bytes_by_turn(Feed::kEvents / kEventsPerTurn);
  std::uint64_t number = 0;
  for (std::string_view frames : bursts) {
    for (; !frames.empty(); ++number) {
      const std::size_t bytes = mx::proto::kHeaderBytes + mx::proto::read_header(frames.data()).body_bytes;
      bytes_by_turn[number / kEventsPerTurn] += bytes * std::bitset<8>(Feed::get().event(number).consumers).count();
      frames.remove_prefix(bytes);
    }
  }

  // A shard reads what the kernel has just copied, not 36 MB from memory. So does this, and the copy is not timed.
  std::array<std::string, Feed::kSenders> reads;
  const auto copy_reads = [&](std::size_t turn) {
    std::copy_n(&bursts[turn % bytes_by_turn.size() * Feed::kSenders], Feed::kSenders, reads.begin());
  };
  const auto route_reads = [&] {
    for (StreamId sender = 0; sender < Feed::kSenders; ++sender) shards.give(sender, reads[sender]);
    shards.route({});
  };
  for (std::size_t turn = 0; turn < bytes_by_turn.size(); ++turn) {
    copy_reads(turn);
    route_reads();
  }

  std::uint64_t due_bytes = shards.sent_bytes();
  for (std::size_t turn = 0; state.KeepRunningBatch(kEventsPerTurn); ++turn) {
    state.PauseTiming();
    copy_reads(turn);
    state.ResumeTiming();
    route_reads();
    due_bytes += bytes_by_turn[turn % bytes_by_turn.size()];
  }
  // Heartbeats are all that may come on top.
  if (shards.sent_bytes() < due_bytes || shards.sent_bytes() > due_bytes + due_bytes / 1000) {
    state.SkipWithError("the consumers did not get what their filters take");
  }
}
BENCHMARK_CAPTURE(route_mixed, one_shard, 1);
BENCHMARK_CAPTURE(route_mixed, across_shards, 2);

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
