// FLOW_CONTROL: a consumer that is behind leaves its backlog with the broker, and still gets its replies.
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

// The parameter is the sender's shard; the consumer is on shard 0.
class FlowControl : public testing::TestWithParam<unsigned> {
 protected:
  void say(bool paused) {
    multiplexer::FlowControl control;
    control.set_paused(paused);
    consumer.send(message_type::kFlowControl, control.SerializeAsString());
    rig.settle();
  }

  Ids overfill(Client& by) {
    Ids ids = by.send_many(kToAllReaders, 600, 10'000);
    rig.advance(100ms);
    EXPECT_TRUE(by.socket.paused);
    return ids;
  }

  Rig rig{kRules, {.shards = 2, .max_memory_bytes = 8 * kMiB}};
  Client& sender = rig.join(kClient, {.shard = GetParam()});
  Client& consumer = rig.join(kReader);
};

INSTANTIATE_TEST_SUITE_P(OnOneShardAndAcross, FlowControl, testing::Values(0, 1));

TEST_P(FlowControl, TheWelcomeOffersIt) {
  Client& newcomer = rig.knock(kClient);
  rig.settle();
  EXPECT_TRUE(take_one<multiplexer::WelcomeMessage>(newcomer, message_type::kWelcome).offers_flow_control());
}

TEST_P(FlowControl, RepliesReportsAndHeartbeatsPassAndTheRestFollowsInOrder) {
  say(true);
  Ids kept = sender.send_many(kToAllReaders, 3);
  kept.push_back(sender.send(addressed(consumer)));
  const auto reply = sender.send(reply_to(consumer));
  rig.settle();
  consumer.send_peer_control("routing {}");
  rig.settle();
  EXPECT_EQ(consumer.take_ids(), Ids{reply});
  consumer.send(999);
  rig.advance(3100ms);
  const std::vector<Message> passed = consumer.take();
  ASSERT_EQ(passed.size(), 2U);
  EXPECT_EQ(passed[0].type(), message_type::kDeliveryError);
  EXPECT_EQ(passed[1].type(), message_type::kHeartbeat);

  say(false);
  const std::vector<Message> rest = consumer.take();
  ASSERT_EQ(rest.size(), kept.size() + 1);
  for (std::size_t index = 0; index < kept.size(); ++index) EXPECT_EQ(rest[index].id(), kept[index]);
  EXPECT_EQ(rest.back().type(), message_type::kPeerStatus);
}

// The pause leaves small parts that lie apart, and the last part of a send is then two messages that lie side by side.
TEST_P(FlowControl, ABlockedConsumerIsOfferedAgainAllThatItWasOffered) {
  for (unsigned pairs = 124; pairs < 130; ++pairs) {
    say(true);
    Ids ids;
    for (unsigned pair = 0; pair < pairs; ++pair) {
      ids.push_back(consumer.send(addressed(consumer)));
      consumer.send(reply_to(consumer));
    }
    rig.settle();
    consumer.take();
    consumer.stop_reading();
    multiplexer::FlowControl go_on;
    go_on.set_paused(false);
    consumer.send(message_type::kFlowControl, go_on.SerializeAsString());
    for (const bool asks : {true, false}) {
      Message large = addressed(consumer);
      large.set_message(std::string(4100, 'x'));
      large.set_report_delivery_error(asks);
      ids.push_back(consumer.send(large));
    }
    rig.advance(300ms);
    consumer.read_on();
    rig.settle();
    EXPECT_EQ(consumer.take_ids(), ids);
  }
}

TEST_P(FlowControl, AReplyThatWasQueuedBehindTheBacklogIsLiftedOut) {
  consumer.socket.room_bytes = 5;
  const Ids backlog = sender.send_many(kToAllReaders, 100, 10'000);
  const auto reply = sender.send(reply_to(consumer));
  rig.settle();
  say(true);
  consumer.read_on();
  rig.settle();
  Ids got = consumer.take_ids();
  ASSERT_LT(got.size(), 50U);
  EXPECT_EQ(got.back(), reply);
  got.pop_back();
  say(false);
  EXPECT_EQ(got + consumer.take_ids(), backlog);
}

TEST_P(FlowControl, AFullConsumerThatSaysItIsConsumingLosesNothingAndGetsItsReplies) {
  say(true);
  const Ids ids = overfill(sender);
  for (int seconds = 0; seconds < 20; ++seconds, rig.advance(1s)) say(true);
  const auto reply = rig.join(kWorker, {.shard = GetParam()}).send(reply_to(consumer));
  rig.settle();
  EXPECT_EQ(consumer.take_ids(), Ids{reply});
  say(false);
  rig.advance(100ms);
  EXPECT_EQ(consumer.take_ids(), ids);
}

TEST_P(FlowControl, OneThatFreezesWhilePausedFreesItsSendersAlthoughItsSocketTakesHeartbeats) {
  say(true);
  overfill(sender);
  rig.advance(5500ms);
  EXPECT_FALSE(sender.socket.paused);
  EXPECT_GT(rig.drops(DropReason::kQueueFull), 0U);
}

TEST_P(FlowControl, OneWhoseWordToGoOnLiesBehindItsOwnHeldMessagesLosesNothing) {
  say(true);
  const Ids ids = overfill(consumer);
  say(false);
  rig.advance(6s);
  EXPECT_EQ(consumer.take_ids(), ids);
}

TEST_P(FlowControl, AnyPrefersAConsumerThatHasNotPaused) {
  Client& other = rig.join(kReader);
  say(true);
  const Ids ids = sender.send_many(kToAnyReader, 4);
  rig.settle();
  EXPECT_EQ(other.take_ids(), ids);
}

TEST_P(FlowControl, AStopEndsThePause) {
  say(true);
  const Ids ids = sender.send_many(kToAllReaders, 3);
  rig.controller.stop();
  rig.advance(500ms);
  say(true);
  EXPECT_EQ(consumer.take_ids(), ids);
  EXPECT_TRUE(consumer.socket.output_ended);
  EXPECT_EQ(rig.all_drops(), 0U);
}

}  // namespace
}  // namespace mx::rig
