// A message that was queued and then lost with its recipient is reported, if no copy of it was written.
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

// The parameter is the sender's shard.
class LossReports : public testing::TestWithParam<unsigned> {
 protected:
  // Its socket has taken part of a first message, of which nobody is to hear.
  Client& join_blocked(Joining joining = {}) {
    Client& peer = rig.join(kReader, joining);
    peer.socket.room_bytes = 1;
    sender.send(addressed(peer));
    rig.settle();
    return peer;
  }

  void reset(Client& peer) {
    rig.settle();
    peer.socket.reset = true;
    rig.settle();
  }

  Ids reported() {
    Ids ids;
    errors.clear();
    for (const Message& report : sender.take(message_type::kDeliveryError)) {
      ids.push_back(report.references());
      errors.push_back(payload_of<multiplexer::DeliveryError>(report));
    }
    return ids;
  }

  Rig rig{kRules, {.shards = 2}};
  Client& sender = rig.join(kClient, {.shard = GetParam()});
  std::vector<multiplexer::DeliveryError> errors;
};

INSTANTIATE_TEST_SUITE_P(OnOneShardAndAcross, LossReports, testing::Values(0, 1));

TEST_P(LossReports, WhatWasNotWrittenWholeIsReportedByItsPeerType) {
  Client& peer = rig.join(kReader);
  peer.socket.room_bytes = 2500;
  const Ids ids = sender.send_many(kToAnyReader, 5, 1000);
  reset(peer);
  EXPECT_EQ(peer.take_ids(), Ids(ids.begin(), ids.begin() + 2));
  ASSERT_EQ(reported(), Ids(ids.begin() + 2, ids.end()));
  ASSERT_EQ(errors[0].failed_type_size(), 1);
  EXPECT_EQ(errors[0].failed_type(0), kReader);
  EXPECT_FALSE(errors[0].has_original_message());
  EXPECT_EQ(rig.drops(DropReason::kPeerGone), 3U);
}

TEST_P(LossReports, ALongQueueIsReportedOverManyTurnsAndItsReportsDoNotPileUp) {
  Client& peer = join_blocked();
  Message asking = addressed(peer);
  asking.set_report_delivery_error(true);
  asking.set_include_original_packet_in_report(true);
  asking.set_message(std::string(1000, 'x'));
  Ids ids;
  while (ids.size() < 8000) ids.push_back(sender.send(asking));
  rig.settle();
  const std::int64_t queued_bytes = rig.buffer_bytes();
  peer.socket.reset = true;
  for (int turn = 0; turn < 500; ++turn) {
    if (rig.can_step(0)) rig.step(0);  // the other shard takes no mail meanwhile
    ASSERT_LT(rig.buffer_bytes(), queued_bytes + 2 * std::int64_t{kMiB});
    ASSERT_LT(rig.drops(DropReason::kPeerGone), 300U * (turn + 1));
  }
  rig.settle();
  EXPECT_EQ(reported(), ids);
}

TEST_P(LossReports, SoIsOneThatMeetsASocketThatIsAlreadyReset) {
  Client& peer = rig.join(kReader);
  const Ids ids = sender.send_many(kToAnyReader, 1);
  rig.weather.meanwhile = [&] { peer.socket.reset = sender.socket.handed_bytes == sender.socket.input.size(); };
  rig.settle();
  EXPECT_EQ(reported(), ids);
  EXPECT_EQ(rig.drops(DropReason::kPeerGone), 1U);
}

TEST_P(LossReports, AnAddressedOneIsReportedOnlyIfItAsks) {
  Client& peer = join_blocked();
  Message asking = addressed(peer);
  asking.set_report_delivery_error(true);
  asking.set_include_original_packet_in_report(true);
  const auto id = sender.send(asking);
  sender.send(addressed(peer));
  reset(peer);
  ASSERT_EQ(reported(), Ids{id});
  EXPECT_EQ(errors[0].failed_to(), peer.id);
  EXPECT_EQ(errors[0].failed_type_size(), 0);
  EXPECT_EQ(errors[0].original_message().id(), id);
}

TEST_P(LossReports, TheRuleSaysWhetherAndWithWhat) {
  rig.reload(
      rules_with("\"READER\" whom: ANY", "\"READER\" report_delivery_error: false",
                 rules_with("\"READER\" whom: ALL", "\"READER\" whom: ALL include_original_packet_in_report: true")));
  Client& peer = join_blocked();
  sender.send(kToAnyReader);
  const auto id = sender.send(kToAllReaders, "payload");
  reset(peer);
  ASSERT_EQ(reported(), Ids{id});
  EXPECT_EQ(errors[0].original_message().message(), "payload");
}

TEST_P(LossReports, OneThatAnotherPeerGotIsNotReportedThoughItsNeighboursAre) {
  Client& lost = join_blocked();
  Client& healthy = rig.join(kReader, {.shard = 1, .welcome = "routing { any: false }"});
  Ids tasks;
  for (int round = 0; round < 3; ++round) {
    sender.send(kToAllReaders);
    tasks.push_back(sender.send(kToAnyReader));
  }
  reset(lost);
  EXPECT_EQ(healthy.take_ids().size(), 3U);
  EXPECT_EQ(reported(), tasks);
}

TEST_P(LossReports, OneThatAllItsRecipientsLostIsReportedOnceWithTheLast) {
  Client& first = join_blocked();
  Client& second = join_blocked({.shard = 1, .dialect = proto::Dialect::kLegacy});
  const Ids ids = sender.send_many(kToAllReaders, 5, 1000);
  rig.settle();
  first.socket.room_bytes = 2500;
  reset(first);
  EXPECT_EQ(reported(), Ids{});
  reset(second);
  ASSERT_EQ(reported(), Ids(ids.begin() + 2, ids.end()));
  EXPECT_EQ(errors[0].failed_type(0), kReader);
  EXPECT_EQ(rig.buffer_bytes(), 0);
}

TEST_P(LossReports, NorIfTheLastOneReadsAfterAll) {
  Client& first = join_blocked();
  Client& second = join_blocked({.shard = 1});
  sender.send_many(kToAllReaders, 5);
  reset(first);
  second.read_on();
  rig.settle();
  EXPECT_EQ(reported(), Ids{});
  EXPECT_EQ(rig.buffer_bytes(), 0);
}

}  // namespace
}  // namespace mx::rig
