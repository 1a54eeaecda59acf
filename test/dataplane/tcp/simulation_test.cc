// Two stacks talk over a seeded network that loses, repeats, reorders, delays and damages packets.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "dataplane/tcp/secrets.h"
#include "test/dataplane/tcp/script.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace mx::tcp::testing {
namespace {

// MX_TCP_SEEDS runs more of them.
std::uint64_t seed_count() {
  const char* wanted = std::getenv("MX_TCP_SEEDS");
  return wanted != nullptr ? std::stoull(wanted) : 150;
}

struct Weather {
  double loss = 0;
  double duplication = 0;
  double reordering = 0;
  double damage = 0;
  double link_full = 0;
  double pausing = 0;
  Duration delay = 10us;
  // What a packet occupies the wire for.
  Duration spacing = 1us;
  // A middlebox that takes these out of the handshake.
  bool strips_sack = false;
  bool strips_timestamps = false;
};

// One host: its stack, an application that writes a stream and checks the other's, and its outgoing wire.
class Side : public Link, public Application {
 public:
  Side(const Config& own, const Config& other, Weather& weather, std::mt19937_64& random, const Time& now)
      : config(own), stack(own, *this, *this, counters), other_(other), weather_(weather), random_(random), now_(now) {}

  bool send(const OutgoingFrame& frame) override {
    if (chance(weather_.link_full)) return false;
    CapturingLink whole;
    whole.send(frame);
    for (const std::string& bytes : whole.frames) {
      EXPECT_LE(bytes.size(), kEthernetHeaderBytes + config.mtu);
      const Packet packet = parse_packet(bytes, other_, false);
      const auto* segment = std::get_if<Segment>(&packet);
      EXPECT_EQ(segment != nullptr, frame.needs_checksum);
      launch(segment != nullptr && segment->has(kSyn) ? rewrite(*segment) : bytes);
    }
    return true;
  }

  void on_open(Connection& opened) override { connection_ = &opened; }
  std::span<char> input_space(Connection& /*unused*/) override { return space_; }
  void on_data(Connection& from, std::string_view bytes) override {
    trains += bytes.data() == space_.data() ? 1 : 0;
    EXPECT_FALSE(paused_ || ended_);
    EXPECT_TRUE(bytes == stream_bytes(1 + received, std::ssize(bytes))) << "at byte " << received;
    received += std::ssize(bytes);
    if (chance(weather_.pausing)) {
      from.pause();
      paused_ = true;
      resume_at = now_ + std::chrono::microseconds(random_() % 300'000);
    }
  }
  void on_end_of_stream(Connection& /*unused*/) override { ended_ = true; }
  void on_writable(Connection& /*unused*/) override { blocked_ = false; }
  void on_failure(Connection& /*unused*/, Failure failure) override { ADD_FAILURE() << static_cast<int>(failure); }

  // Returns whether the application wants another turn soon.
  bool turn(std::multimap<Time, std::string>& arriving) {
    const auto end = arriving.upper_bound(now_);
    std::vector<IncomingFrame> burst;
    for (auto next = arriving.begin(); next != end; ++next) burst.push_back({next->second});
    stack.receive(burst, now_ + clock_offset);
    arriving.erase(arriving.begin(), end);
    stack.advance(now_ + clock_offset);
    if (connection_ != nullptr) act();
    stack.flush(now_ + clock_offset);
    return connection_ != nullptr && !blocked_ && unsent > 0;
  }

  Config config;
  Counters counters;
  std::array<TestLoan, 5> loans;
  Stack stack;
  Duration clock_offset{};
  std::multimap<Time, std::string> wire;
  std::int64_t unsent = 0;
  std::int64_t largest_write = 20'000;
  std::int64_t received = 0;
  Time resume_at = kNever;
  bool done = false;
  double lending = 0;
  int trains = 0;

 private:
  bool chance(double probability) {
    return probability > 0 && static_cast<double>(random_() % 1'000'000) < probability * 1e6;
  }

  void act() {
    if (resume_at <= now_) {
      resume_at = kNever;
      paused_ = false;
      connection_->resume();
    }
    if (!blocked_ && unsent > 0) {
      const auto size = std::min<std::int64_t>(unsent, 1 + random_() % largest_write);
      const std::string bytes = stream_bytes(1 + sent_, size);
      const auto taken = static_cast<std::int64_t>(
          chance(lending) ? loans[random_() % loans.size()].lend(*connection_, bytes) : connection_->send(bytes));
      blocked_ = taken < size;
      sent_ += taken;
      unsent -= taken;
    }
    if (unsent == 0 && !std::exchange(shut_down_, true)) connection_->shutdown();
    if (unsent == 0 && ended_) {
      std::exchange(connection_, nullptr)->close();
      resume_at = kNever;
      done = true;
    }
  }

  // Does the work of the middlebox.
  std::string rewrite(Segment segment) {
    segment.flow = {{other_.address, segment.flow.local_port}, segment.flow.remote.port};
    segment.remote_mac = other_.mac;
    segment.syn.sack_permitted = segment.syn.sack_permitted && !weather_.strips_sack;
    if (weather_.strips_timestamps) segment.timestamps.reset();
    CapturingLink out;
    PacketWriter(config, out).send_segment(segment);
    return out.frames.at(0);
  }

  void launch(std::string bytes) {
    wire_free_at_ = std::max(wire_free_at_, now_) + weather_.spacing;
    if (chance(weather_.loss)) return;
    // Only behind the Ethernet and ARP headers, which no checksum of ours covers.
    if (bytes.size() > 42 && chance(weather_.damage)) bytes[14 + random_() % (bytes.size() - 14)] ^= 0x10;
    do {
      const Duration detour(chance(weather_.reordering) ? random_() % (3 * weather_.delay.count()) : 0);
      wire.emplace(wire_free_at_ + weather_.delay + detour, bytes);
    } while (chance(weather_.duplication));
  }

  Config other_;
  Weather& weather_;
  std::mt19937_64& random_;
  const Time& now_;
  Time wire_free_at_{};
  std::string space_ = std::string(20'000, '\0');
  Connection* connection_ = nullptr;
  std::int64_t sent_ = 0;
  bool blocked_ = false;
  bool paused_ = false;
  bool ended_ = false;
  bool shut_down_ = false;
};

Config addressed(Config config, const MacAddress& mac, Ipv4Address address) {
  config.mac = mac;
  config.address = address;
  return config;
}

struct World {
  World(std::uint64_t seed, const Weather& initial, const Config& one = {}, const Config& other = {})
      : weather(initial),
        random(seed),
        client(addressed(one, kPeerMac, kPeerAddress), addressed(other, kOurMac, kOurAddress), weather, random, now),
        server(addressed(other, kOurMac, kOurAddress), addressed(one, kPeerMac, kPeerAddress), weather, random, now) {
    // Each clock is set so that its side's sequence numbers wrap early in the stream.
    constexpr std::uint16_t kClientPort = 5000;
    const auto until_wrap = [this](const Side& side, const Flow& flow) {
      return 4us * static_cast<std::uint32_t>(-initial_sequence(side.config, flow, now) - random() % 100'000);
    };
    client.clock_offset = until_wrap(client, {{kOurAddress, kOurPort}, kClientPort});
    server.clock_offset = until_wrap(server, {{kPeerAddress, kClientPort}, kOurPort});
    server.stack.listen(kOurPort);
    client.stack.connect({kOurAddress, kOurPort}, now + client.clock_offset, kClientPort);
  }

  template <typename Condition>
  void run_until(Time limit, Condition reached) {
    while (now < limit && !::testing::Test::HasFailure()) {
      const bool client_busy = client.turn(server.wire);
      const bool server_busy = server.turn(client.wire);
      if (reached()) return;
      Time next = client_busy || server_busy ? now : limit;
      for (const Side* side : {&client, &server}) {
        next = std::min({next, side->stack.next_deadline() - side->clock_offset, side->resume_at,
                         side->wire.empty() ? kNever : side->wire.begin()->first});
      }
      now = std::max(next, now + 1us);
    }
  }

  void run_until_done(Time limit) {
    run_until(limit, [this] { return client.done && server.done; });
  }

  Time now{};
  Weather weather;
  std::mt19937_64 random;
  Side client;
  Side server;
};

TEST(Simulation, EveryByteArrivesOnceAndInOrderInAnyWeather) {
  std::map<Counter, std::uint64_t> totals;
  int trains = 0;
  for (std::uint64_t seed = 0; seed < seed_count() && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto pick = [&random]<typename Value>(std::initializer_list<Value> values) {
      return values.begin()[random() % values.size()];
    };
    const Weather weather{.loss = pick({0.0, 0.01, 0.05, 0.15}),
                          .duplication = pick({0.0, 0.05}),
                          .reordering = pick({0.0, 0.02, 0.3}),
                          .damage = pick({0.0, 0.01}),
                          .link_full = pick({0.0, 0.1}),
                          .pausing = pick({0.0, 0.02}),
                          .delay = pick({10us, 1000us, 80'000us}),
                          .spacing = pick({0us, 1us}),
                          .strips_sack = random() % 4 == 0,
                          .strips_timestamps = random() % 4 == 0};
    std::array<Config, 2> configs;
    for (Config& config : configs) {
      config.mtu = pick({576, 1500, 9000});
      config.send_buffer_bytes = pick({3000, 50'000, 512 << 10});
      config.receive_buffer_bytes = pick({2000, 30'000, 512 << 10});
      config.max_buffer_bytes = pick({0, 16 << 20});
      config.total_buffer_bytes = pick({0, 1 << 30, 1 << 30});
      config.max_half_open = pick({0, 16, 16});
      config.segmentation_offload_bytes = pick({0, 24'000, 60'000});
    }
    // A cookie leaves no state that could forgive the loss of the first segment.
    configs[1].max_half_open += weather.loss + weather.damage + weather.reordering > 0 ? 1 : 0;
    World world(seed, weather, configs[0], configs[1]);
    const std::int64_t up = world.client.unsent = pick({0, 1, 150'000, 150'000});
    const std::int64_t down = world.server.unsent = pick({0, 3000, 150'000});
    world.client.largest_write = pick({300, 10'000, 100'000});
    world.client.lending = world.server.lending = pick({0.0, 0.5, 1.0});

    world.run_until_done(20s);
    world.weather = {.delay = weather.delay};
    world.run_until_done(10min);
    ASSERT_TRUE(world.client.done && world.server.done);
    EXPECT_EQ(world.server.received, up);
    EXPECT_EQ(world.client.received, down);
    world.run_until(world.now + 5min, [] { return false; });
    for (const Side* side : {&world.client, &world.server}) {
      EXPECT_EQ(side->stack.connections(), 0U);
      EXPECT_EQ(side->stack.buffered_bytes(), 0U);
      EXPECT_TRUE(std::ranges::none_of(side->loans, &TestLoan::is_held));
      trains += side->trains;
      for (const Counter counter : {Counter::kFastRecoveries, Counter::kRetransmissionTimeouts, Counter::kLossProbes,
                                    Counter::kWindowProbes, Counter::kDroppedBadChecksum, Counter::kDroppedNoBuffer}) {
        totals[counter] += side->counters[counter];
      }
    }
  }
  for (const auto& [counter, total] : totals) EXPECT_GT(total, 0U) << "no run reached " << describe(counter).name;
  EXPECT_GT(trains, 0);
}

// The fuzz target aborts when a packet comes out malformed, a bound is passed or a buffer does not come back.
TEST(Simulation, ARandomPeerBreaksNoInvariant) {
  for (std::uint64_t seed = 0; seed < 4 * seed_count(); ++seed) {
    std::mt19937_64 random(seed);
    std::vector<std::uint8_t> input(4000);
    for (std::uint8_t& byte : input) byte = static_cast<std::uint8_t>(random() % 3 == 0 ? random() % 16 : random());
    ASSERT_EQ(LLVMFuzzerTestOneInput(input.data(), input.size()), 0);
  }
}

TEST(Simulation, ACleanPathSeesNoRetransmission) {
  World world(1, {});
  world.client.unsent = world.server.unsent = 2'000'000;
  world.run_until_done(1min);
  EXPECT_EQ(world.server.received, 2'000'000);
  EXPECT_EQ(world.client.counters[Counter::kSegmentsRetransmitted], 0U);
  EXPECT_EQ(world.server.counters[Counter::kSegmentsRetransmitted], 0U);
}

// 20 ms at 2.3 Gb/s hold 5.8 MB. A fixed 512 KiB would take 0.9 s.
TEST(Simulation, OneConnectionFillsALongPathAndRecoversOnIt) {
  World world(3, {.delay = 10ms, .spacing = 5us});
  world.client.unsent = 24'000'000;
  world.run_until(1min, [&] { return world.server.received > 9'000'000; });
  EXPECT_GT(world.client.stack.buffered_bytes(), 5'800'000U);
  world.weather.loss = 0.002;
  world.run_until(world.now + 10ms, [] { return false; });
  world.weather.loss = 0;
  world.run_until_done(1min);
  EXPECT_EQ(world.server.received, 24'000'000);
  EXPECT_LT(world.now, 500ms);
  EXPECT_GT(world.client.counters[Counter::kSegmentsRetransmitted], 0U);
  EXPECT_LT(world.client.counters[Counter::kSegmentsRetransmitted], 20U);
}

TEST(Simulation, ABufferGrowsOnlyAsFarAsThePathAndTheMemoryAllow) {
  const auto largest_buffer = [](Duration delay, std::size_t total_buffer_bytes) {
    World world(4, {.delay = delay}, {.total_buffer_bytes = total_buffer_bytes});
    world.client.unsent = 6'000'000;
    std::size_t largest = 0;
    world.run_until(1min, [&] {
      largest = std::max(largest, world.client.stack.buffered_bytes());
      return world.client.done;
    });
    return static_cast<double>(largest);
  };
  EXPECT_NEAR(largest_buffer(10us, 1 << 30), 512 << 10, 2 * kPageBytes);
  EXPECT_NEAR(largest_buffer(10ms, 4 << 20), 1 << 20, 2 * kPageBytes);
}

TEST(Simulation, OnePercentLossNeverWaitsForTheTimer) {
  World world(2, {});
  world.client.unsent = 30'000'000;
  world.run_until(1min, [&] { return world.server.received > 0; });
  world.weather.loss = 0.01;
  world.run_until_done(1min);
  EXPECT_EQ(world.server.received, 30'000'000);
  EXPECT_GT(world.client.counters[Counter::kFastRecoveries], 100U);
  EXPECT_EQ(world.client.counters[Counter::kRetransmissionTimeouts], 0U);
  // Hardly anything is sent again that was not lost.
  EXPECT_LT(world.client.counters[Counter::kSegmentsRetransmitted], world.client.counters[Counter::kSegmentsSent] / 70);
}

}  // namespace
}  // namespace mx::tcp::testing
