// `latest` and `max_age_seconds`: what becomes of a backlog.
#include "test/dataplane/fresh.h"

namespace mx::rig {
namespace {

// The parameter is the sender's shard; the consumers are on shard 0.
class FreshBacklog : public testing::TestWithParam<unsigned> {
 protected:
  Texts read_on(Client& consumer) {
    rig.settle();
    consumer.read_on();
    rig.settle();
    return take_texts(consumer);
  }

  Rig rig{kFreshRules, {.shards = 2, .max_memory_bytes = 16 * kMiB}};
  Client& sender = rig.join(kClient, {.shard = GetParam()});
  Client& screen = rig.join(kWorker, {.welcome = "wants_loss_notices: true"});
  Client& reader = rig.join(kReader, {.welcome = "wants_loss_notices: true"});
};

INSTANTIATE_TEST_SUITE_P(OnOneShardAndAcross, FreshBacklog, testing::Values(0, 1));

TEST_P(FreshBacklog, AReaderThatKeepsUpGetsEveryQuote) {
  send_values(sender, kQuote, {"a1", "a2", "a3"});
  EXPECT_EQ(read_on(screen), (Texts{"a1", "a2", "a3"}));
}

TEST_P(FreshBacklog, ANewQuoteTakesTheOldOnesPlaceOnlyWhereTheRuleSaysSoAndNobodyIsTold) {
  screen.stop_reading();
  reader.stop_reading();
  send_values(sender, kQuote, {"a1", "b1", "a2"});
  rig.settle();
  send_values(sender, kQuote, {"c1", "b2", "a3"});
  EXPECT_EQ(read_on(reader), (Texts{"a1", "b1", "a2", "c1", "b2", "a3"}));
  screen.read_on();
  rig.settle();
  const std::vector<Message> got = screen.take();
  ASSERT_EQ(got.size(), 3U);
  EXPECT_EQ(got[0].message() + got[1].message() + got[2].message(), "a3b2c1");
  EXPECT_EQ(rig.drops(DropReason::kSuperseded), 3U);
  EXPECT_EQ(rig.all_drops(), 3U);
  EXPECT_TRUE(sender.take().empty());
}

TEST_P(FreshBacklog, QuotesOfEverySizeReplaceEachOther) {
  screen.stop_reading();
  Texts last;
  for (const std::size_t bytes : {10, 100, 90, 5000, 4000, 3000, 1, 300, 20}) {
    for (int round = 0; round < 20; ++round) {
      last = {std::string(bytes + round, 'a'), std::string(bytes + 20 - round, 'b')};
      send_values(sender, kDepth, last);
    }
    rig.settle();
  }
  EXPECT_EQ(read_on(screen), last);
  EXPECT_EQ(rig.drops(DropReason::kSuperseded), 9U * 40 - 2);
  EXPECT_EQ(rig.buffer_bytes(), 0);
}

TEST_P(FreshBacklog, AQuoteThatReplacesAnotherHasItsOwnAge) {
  rig.reload(rules_with("name: \"DEPTH\"", "name: \"DEPTH\" max_age_seconds: 1", kFreshRules));
  screen.stop_reading();
  send_values(sender, kDepth, {"a1", "b1"});
  rig.advance(800ms);
  send_values(sender, kDepth, {"a2"});
  rig.advance(800ms);
  EXPECT_EQ(read_on(screen), Texts{"a2"});
}

TEST_P(FreshBacklog, WhatIsPartlyWrittenOrBegunOnStays) {
  screen.socket.room_bytes = 5;
  screen.socket.begins_on_bytes = 30;
  send_values(sender, kQuote, {"a1", "a2", "a3", "a4"});
  EXPECT_EQ(read_on(screen), (Texts{"a1", "a2", "a4"}));
}

TEST_P(FreshBacklog, KeysAndNotQueueSizeBoundQuotesAndTheyLeaveRoomForOthers) {
  screen.stop_reading();
  for (int key = 0; key < 50; ++key, rig.settle()) sender.send(keyed(kDepth, std::to_string(key)));
  for (int more = 0; more < 6; ++more, rig.settle()) sender.send(make_message(kDepth, "no key"));
  sender.send(keyed(kDepth, "last"));
  EXPECT_EQ(read_on(screen).size(), 51 + kQueueSize);
  EXPECT_EQ(rig.drops(DropReason::kQueueFull), 2U);
}

TEST_P(FreshBacklog, EverNewKeysStayWithinTheMemory) {
  screen.stop_reading();
  for (int key = 0; key < 3000; ++key) {
    Message message = keyed(kDepth, std::to_string(key));
    message.set_message(std::string(10'000, 'x'));
    sender.send(message);
    if (key % 10 == 0) rig.settle();
  }
  rig.settle();
  EXPECT_LT(rig.buffer_bytes(), static_cast<std::int64_t>(8 * kMiB));
  EXPECT_EQ(read_on(screen).size() + rig.drops(DropReason::kQueueFull), 3000U);
}

TEST_P(FreshBacklog, OrderHoldsWithinAKeyAcrossTypes) {
  screen.stop_reading();
  send_values(sender, kQuote, {"a1", "b1", "c1"});
  send_values(sender, kToAllWorkers, {"a trade"});
  send_values(sender, kDepth, {"b depth"});
  send_values(sender, kQuote, {"d1", "a2", "b2", "c2"});
  EXPECT_EQ(read_on(screen), (Texts{"b depth", "c2", "a trade", "b2", "d1", "a2"}));
}

TEST_P(FreshBacklog, NothingMovesAheadOfAStatus) {
  screen.stop_reading();
  send_values(sender, kQuote, {"a1", "b1"});
  rig.settle();
  screen.send_peer_control("routing {}");
  rig.settle();
  send_values(sender, kQuote, {"a2", "a3"});
  EXPECT_EQ(read_on(screen), (Texts{"b1", "STATUS", "a3"}));
}

TEST_P(FreshBacklog, APausedConsumerGetsItsReplyAndThenEachKeysLast) {
  screen.send(message_type::kFlowControl, "\x08\x01");
  rig.settle();
  send_values(sender, kQuote, {"a1", "a2"});
  sender.send(reply_to(screen));
  send_values(sender, kQuote, {"a3"});
  EXPECT_EQ(read_on(screen), Texts{""});
  screen.send(message_type::kFlowControl);
  EXPECT_EQ(read_on(screen), Texts{"a3"});
}

TEST_P(FreshBacklog, OfABatchTheLastRecordWaitsUnlessItIsConfirmed) {
  Client& legacy = rig.join(kWorker, {.dialect = proto::Dialect::kLegacy});
  screen.stop_reading();
  legacy.stop_reading();
  sender.send(batch_of(sender.id, kDepth, {"a1", "a2", "a3"}));
  Message confirmed = batch_of(sender.id, kDepth, {"b1", "b2"});
  confirmed.add_confirm(1);
  confirmed.add_confirm(2);
  sender.send(confirmed);
  EXPECT_EQ(read_on(screen), (Texts{"a3", "BATCH"}));
  EXPECT_EQ(read_on(legacy), (Texts{"a3", "b1", "b2"}));
  EXPECT_EQ(rig.drops(DropReason::kSuperseded), 4U);
}

TEST_P(FreshBacklog, AfterAReloadWithoutLatestNothingIsReplaced) {
  screen.stop_reading();
  send_values(sender, kQuote, {"a1", "a2"});
  rig.settle();
  rig.reload(rules_with("latest: true", "", kFreshRules));
  send_values(sender, kQuote, {"a3", "a4"});
  EXPECT_EQ(read_on(screen), (Texts{"a2", "a3", "a4"}));
}

TEST_P(FreshBacklog, WhatWaitedTooLongIsDroppedReportedAndToldUnlessAByteOfItIsWritten) {
  reader.socket.room_bytes = 5;
  send_values(sender, kPerishable, {"begun", "old"});
  send_values(sender, kToAllReaders, {"lasting"});
  sender.send(batch_of(sender.id, kPerishable, {"x1", "x2"}));
  rig.advance(900ms);
  EXPECT_EQ(rig.all_drops(), 0U);
  send_values(sender, kPerishable, {"young"});
  rig.advance(600ms);
  EXPECT_EQ(rig.drops(DropReason::kExpired), 3U);
  EXPECT_EQ(take_texts(sender), (Texts{"REPORT", "REPORT"}));

  reader.read_on();
  rig.settle();
  const std::vector<Message> got = reader.take();
  ASSERT_EQ(got.size(), 4U);
  EXPECT_EQ(got[0].message() + got[1].message() + got[2].message(), "begunlastingyoung");
  const auto notice = payload_of<multiplexer::LossNotice>(got[3]);
  EXPECT_EQ(notice.cause(), multiplexer::LossNotice::EXPIRED);
  EXPECT_EQ(notice.dropped(), 3U);
}

TEST_P(FreshBacklog, AMessageExpiresToTheMomentAndAnEmptiedQueueHoldsNoMemory) {
  reader.stop_reading();
  send_values(sender, kPerishable, {"a"});
  rig.settle();
  rig.clock.time += 1s;
  reader.read_on();
  rig.settle();
  EXPECT_EQ(take_texts(reader), Texts{});
  EXPECT_EQ(rig.buffer_bytes(), 0);
  send_values(sender, kPerishable, {"b"});
  EXPECT_EQ(read_on(reader), Texts{"b"});
}

}  // namespace
}  // namespace mx::rig
