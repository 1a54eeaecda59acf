// Heartbeats and silence, and the timing wheel under them.
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

std::size_t heartbeats(Client& client) { return client.take(message_type::kHeartbeat).size(); }

TEST(Liveness, AHeartbeatFollowsThreeSecondsWithoutOutput) {
  Rig rig(kRules);
  Client& client = rig.join(kClient);
  rig.advance(2s);
  client.send(addressed(client));
  rig.advance(2900ms);
  EXPECT_EQ(heartbeats(client), 0U);
  rig.advance(200ms);
  EXPECT_EQ(heartbeats(client), 1U);
  rig.advance(30s);
  EXPECT_EQ(heartbeats(client), 10U);
}

TEST(Liveness, SilenceClosesAPeerAtItsTimeAndNoSooner) {
  Rig rig(kRules);
  Client& client = rig.join(kClient);
  rig.advance(89'900ms);
  EXPECT_FALSE(client.socket.closed);
  rig.advance(200ms);
  EXPECT_TRUE(client.socket.closed);
  EXPECT_EQ(rig.closes(CloseReason::kSilence), 1U);
}

TEST(Liveness, EachByteOfASlowFrameCountsAsLife) {
  Rig rig(kRules, {.silence_timeout = 1s});
  Client& client = rig.join(kClient);
  const std::size_t start = client.socket.input.size();
  const auto id = client.send(addressed(client));
  const std::string frame = client.socket.input.substr(start);
  client.socket.input.resize(start);
  for (const char byte : frame) {
    client.socket.input += byte;
    rig.advance(900ms);
  }
  EXPECT_EQ(client.take_ids(), Ids{id});
}

TEST(Liveness, APassivePeerStaysAndGetsOneHeartbeatForEachFrame) {
  Rig rig(kRules, {.silence_timeout = 1s});
  Client& passive = rig.join(kPassive);
  rig.advance(20s);
  EXPECT_EQ(heartbeats(passive), 1U);
  passive.send(message_type::kHeartbeat);
  rig.advance(20s);
  EXPECT_EQ(heartbeats(passive), 1U);
  EXPECT_FALSE(passive.socket.closed);
}

TEST(Liveness, APeerThatAReloadMakesActiveGetsItsWholeTimeout) {
  Rig rig(kRules, {.silence_timeout = 10s});
  Client& peer = rig.join(kPassive);
  rig.advance(20s);
  rig.reload(rules_with("is_passive: true", ""));
  rig.advance(9s);
  EXPECT_FALSE(peer.socket.closed);
  rig.advance(2s);
  EXPECT_TRUE(peer.socket.closed);
}

TEST(Liveness, TheWelcomeHasNoDeadline) {
  Rig rig(kRules, {.silence_timeout = 1s});
  Client& client = rig.connect();
  rig.advance(100s);
  EXPECT_FALSE(client.socket.closed);
  EXPECT_EQ(client.socket.output, "");
}

TEST(Liveness, HeartbeatsDoNotPileUpBehindABlockedSocket) {
  Rig rig(kRules);
  Client& client = rig.join(kClient);
  client.stop_reading();
  rig.advance(60s);
  client.read_on();
  rig.settle();
  EXPECT_EQ(heartbeats(client), 1U);
}

TEST(Liveness, APauseOfTheShardIsNobodysSilenceEvenIfItsInputIsReadLate) {
  Rig rig(kRules, {.silence_timeout = 5s});
  Client& alive = rig.join(kClient);
  Client& silent = rig.join(kClient);
  rig.freeze(0);
  alive.send(message_type::kHeartbeat);
  rig.advance(60s);
  rig.thaw(0);
  const auto usual = std::exchange(rig.weather.read_size, [](std::size_t) { return 0; });
  rig.step(0);
  rig.step(0);
  rig.weather.read_size = usual;
  rig.advance(4900ms);
  EXPECT_FALSE(alive.socket.closed);
  EXPECT_TRUE(silent.socket.closed);
}

TEST(TimingWheel, FiresEachTimerOnceWithinATickAndNoneThatWasCancelled) {
  using dataplane::TimingWheel;
  const Instant start(1h + 7ms);
  TimingWheel wheel(start);
  const auto due = [&](std::uint32_t id) { return start + id * 13ms; };
  for (std::uint32_t id = 0; id < 400; ++id) wheel.set(id, start + 1s);
  for (std::uint32_t id = 0; id < 400; ++id) id % 3 == 0 ? wheel.cancel(id) : wheel.set(id, due(id));
  std::vector<int> times_fired(400);
  for (Instant now = start; now < start + 20s; now += 1ms) {
    wheel.advance(now, [&](std::uint32_t id) {
      ++times_fired[id];
      EXPECT_TRUE(now >= due(id) && now <= due(id) + TimingWheel::kTick) << id;
    });
  }
  for (std::uint32_t id = 0; id < 400; ++id) EXPECT_EQ(times_fired[id], id % 3 == 0 ? 0 : 1) << id;
}

}  // namespace
}  // namespace mx::rig
