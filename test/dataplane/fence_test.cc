// Changes are ordered against the traffic of every shard, however late one of them runs.
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

std::vector<std::uint32_t> types_of(const std::vector<Message>& messages) {
  std::vector<std::uint32_t> types;
  for (const Message& message : messages) types.push_back(message.type());
  return types;
}

// Shard 1 has read its mail and commands when `change` is made, and so routes its input as things were before.
void change_in_the_middle_of_a_turn(Rig& rig, const std::function<void()>& change) {
  rig.weather.meanwhile = [&, done = false]() mutable {
    if (std::exchange(done, true)) return;
    change();
  };
  rig.step(1);
  rig.settle();
  rig.weather = {};
}

TEST(Fence, WelcomeWaitsUntilEveryShardKnowsThePeer) {
  Rig rig(kRules, {.shards = 3});
  Client& sender = rig.join(kClient, {.shard = 2});
  rig.freeze(2);
  Client& worker = rig.knock(kWorker);
  rig.advance(10s);
  EXPECT_TRUE(worker.take().empty());

  rig.thaw(2);
  const auto id = sender.send(kToAnyWorker);
  rig.settle();
  const std::vector<Message> messages = worker.take();
  ASSERT_EQ(types_of(messages), (std::vector{message_type::kWelcome, kToAnyWorker}));
  EXPECT_EQ(messages[1].id(), id);
}

TEST(Fence, WelcomeIsFirstWhenAnotherShardRoutesBeforeTheOwnerHasHeard) {
  Rig rig(kRules, {.shards = 2});
  Client& sender = rig.join(kClient, {.shard = 1});
  rig.freeze(rig.control_thread());
  Client& worker = rig.knock(kWorker);
  rig.settle();
  rig.freeze(0);
  rig.thaw(rig.control_thread());
  rig.settle();
  sender.send(kToAnyWorker);
  rig.settle();
  rig.thaw(0);
  rig.settle();
  EXPECT_EQ(types_of(worker.take()), (std::vector{message_type::kWelcome, kToAnyWorker}));
}

TEST(Fence, InputAndEndOfStreamBehindAWelcomeWaitForItsFence) {
  Rig rig(kRules, {.shards = 3});
  Client& worker = rig.join(kWorker, {.shard = 1});
  rig.freeze(2);
  Client& sender = rig.knock(kClient);
  const Ids ids = sender.send_many(kToAnyWorker, 3);
  sender.socket.input_ended = true;
  rig.settle();
  EXPECT_EQ(worker.take_ids(), Ids{});
  rig.thaw(2);
  rig.settle();
  EXPECT_EQ(worker.take_ids(), ids);
  EXPECT_TRUE(sender.socket.closed);
}

TEST(Fence, PeerStatusComesBehindWhatALateShardRoutedUnderTheOldSetting) {
  Rig rig(kRules, {.shards = 2});
  Client& worker = rig.join(kWorker);
  Client& sender = rig.join(kClient, {.shard = 1});
  sender.send(kToAnyWorker);
  change_in_the_middle_of_a_turn(rig, [&] {
    worker.send_peer_control("routing { any: false }");
    rig.settle();
  });
  sender.send(kToAnyWorker);
  rig.settle();
  EXPECT_EQ(types_of(worker.take()), (std::vector{kToAnyWorker, message_type::kPeerStatus}));
  EXPECT_EQ(rig.drops(DropReason::kRoutingOff), 1U);
}

TEST(Fence, RulesStatusComesBehindWhatALateShardRoutedUnderTheOldRules) {
  Rig rig(kRules, {.shards = 2});
  Client& worker = rig.join(kWorker);
  Client& sender = rig.join(kClient, {.shard = 1});
  sender.send(kToAnyWorker);
  change_in_the_middle_of_a_turn(rig, [&] {
    rig.rules_file = rules_with(R"(to { peer: "WORKER" whom: ANY })", "");
    worker.send(message_type::kRulesControl,
                from_text<multiplexer::RulesControl>("action: RELOAD").SerializeAsString());
    rig.settle();
  });
  sender.send(kToAnyWorker);
  rig.settle();
  EXPECT_EQ(types_of(worker.take()), (std::vector{kToAnyWorker, message_type::kRulesStatus}));
  EXPECT_EQ(rig.drops(DropReason::kNoRule), 1U);
}

TEST(Fence, AStopWritesWhatALateShardRoutedBeforeItQuits) {
  Rig rig(kRules, {.shards = 2}, {.drain_time = 0s, .extended_drain_time = 0s});
  Client& worker = rig.join(kWorker);
  Client& sender = rig.join(kClient, {.shard = 1});
  const Ids ids = sender.send_many(kToAnyWorker, 3);
  change_in_the_middle_of_a_turn(rig, [&] {
    rig.controller.stop();
    rig.settle();
  });
  EXPECT_TRUE(rig.has_quit());
  EXPECT_EQ(worker.take_ids(), ids);
}

TEST(Fence, AShardThatQuitsInOneTurnHasSentItsLastMarker) {
  Rig rig(kRules, {.shards = 2}, {.drain_time = 0s, .extended_drain_time = 0s});
  rig.join(kWorker);
  rig.freeze(1);
  rig.controller.stop();
  rig.settle();
  rig.thaw(1);
  rig.step(1);
  EXPECT_FALSE(rig.can_step(1));
  rig.settle();
  EXPECT_TRUE(rig.has_quit());
}

TEST(Fence, MailForAClosedConnectionIsCountedAndNeverReachesTheNextOnItsStream) {
  Rig rig(kRules, {.shards = 2});
  Client& worker = rig.join(kWorker);
  Client& sender = rig.join(kClient, {.shard = 1});
  sender.send(kToAnyWorker);
  Client* next = nullptr;
  change_in_the_middle_of_a_turn(rig, [&] {
    worker.socket.input_ended = true;
    rig.settle();
    next = &rig.knock(kClient);
    rig.settle();
  });
  EXPECT_EQ(types_of(next->take()), std::vector{message_type::kWelcome});
  EXPECT_EQ(rig.drops(DropReason::kPeerGone), 1U);
}

TEST(Mailboxes, ASenderIsHeldWhileAnotherShardDoesNotTakeItsMail) {
  Rig rig(kRules, {.shards = 2});
  Client& sender = rig.join(kClient);
  Client& worker = rig.join(kWorker, {.shard = 1});
  Client& neighbour = rig.join(kClient);
  rig.freeze(1);
  const Ids ids = sender.send_many(kToAnyWorker, 6000, 1000);
  rig.settle();
  EXPECT_TRUE(sender.socket.paused);
  EXPECT_LT(rig.buffer_bytes(), 2 * std::int64_t{kMiB});

  const auto own = neighbour.send(addressed(neighbour));
  rig.settle();
  EXPECT_EQ(neighbour.take_ids(), Ids{own});

  rig.thaw(1);
  rig.settle();
  EXPECT_EQ(worker.take_ids(), ids);
  EXPECT_EQ(rig.buffer_bytes(), 0);
}

}  // namespace
}  // namespace mx::rig
