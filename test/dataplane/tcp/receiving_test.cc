// Incoming data: acknowledging, reassembly, the window, and segments that must not be believed.
#include "test/dataplane/tcp/script.h"

namespace mx::tcp::testing {
namespace {

using Receiving = Script;

TEST_F(Receiving, ALoneSegmentsAckWaitsForAReplyButNotLong) {
  accept();
  EXPECT_EQ(in({.bytes = 10}), "");
  EXPECT_EQ(write(5), "P. 1:6 ack 11");
  EXPECT_EQ(in({.at = 11, .bytes = 10, .ack = 6}), "");
  EXPECT_EQ(wait(config.delayed_ack), ". 6 ack 21");
  EXPECT_EQ(in({.at = 21, .bytes = 10, .ack = 6}), "");
  EXPECT_EQ(in({.at = 31, .bytes = 10, .ack = 6}), ". 6 ack 41");
  EXPECT_EQ(received, stream_bytes(1, 40));
}

TEST_F(Receiving, ABurstGetsOneAckUnlessThePathLosesPackets) {
  accept();
  for (Position at = 1; at < 61; at += 10) stack().receive(frame_of({.at = at, .bytes = 10}), now);
  EXPECT_EQ(turn(), ". 1 ack 61");
  in({.at = 71, .bytes = 10});
  in({.at = 61, .bytes = 10});
  for (Position at = 81; at < 121; at += 10) stack().receive(frame_of({.at = at, .bytes = 10}), now);
  EXPECT_EQ(turn(), ". 1 ack 101 | . 1 ack 121");
}

TEST_F(Receiving, GapsAreReportedNewestFirstAndFilledInAnyOrder) {
  accept();
  EXPECT_EQ(in({.at = 1001, .bytes = 1000}), ". 1 ack 1 [1001:2001]");
  EXPECT_EQ(in({.at = 3001, .bytes = 1000}), ". 1 ack 1 [3001:4001] [1001:2001]");
  EXPECT_EQ(in({.flags = kAck | kFin, .at = 5001, .bytes = 10}), ". 1 ack 1 [5001:5011] [3001:4001] [1001:2001]");
  EXPECT_EQ(in({.at = 1901, .bytes = 1200}), ". 1 ack 1 [1001:4001] [5001:5011]");
  EXPECT_EQ(received, "");
  EXPECT_EQ(in({.bytes = 1100}), ". 1 ack 4001 [5001:5011]");
  EXPECT_EQ(events(), "");
  EXPECT_EQ(in({.at = 4001, .bytes = 1000}), ". 1 ack 5012");
  EXPECT_EQ(received, stream_bytes(1, 5010));
  EXPECT_EQ(events(), "end");
  EXPECT_EQ(stack().buffered_bytes(), 0U);
}

TEST_F(Receiving, DuplicatesAreReportedOnceAndDeliveredNever) {
  accept();
  in({.bytes = 100});
  EXPECT_EQ(in({.bytes = 100}), ". 1 ack 101 [1:101]");
  EXPECT_EQ(in({.at = 51, .bytes = 100}), ". 1 ack 151 [51:101]");
  in({.at = 201, .bytes = 100});
  EXPECT_EQ(in({.at = 201, .bytes = 50}), ". 1 ack 151 [201:251] [201:301]");
  EXPECT_EQ(received, stream_bytes(1, 150));
}

TEST_F(Receiving, TheNumberOfGapsIsBounded) {
  accept();
  for (Position at = 3; at < 1000; at += 2) in({.at = at, .bytes = 1});
  EXPECT_EQ(counters[Counter::kSegmentsOutOfOrder], Receiver::kMaxOutOfOrderRanges);
  EXPECT_EQ(counters[Counter::kDroppedNoBuffer], 499 - Receiver::kMaxOutOfOrderRanges);
  EXPECT_EQ(in({.bytes = 1000}), ". 1 ack 1001");
  EXPECT_EQ(received, stream_bytes(1, 1000));
}

TEST_F(Receiving, PausingClosesTheWindowAndResumingOpensIt) {
  config.receive_buffer_bytes = 2500;
  accept();
  connection->pause();
  in({.bytes = 1000});
  EXPECT_EQ(in({.at = 1001, .bytes = 1000}), ". 1 ack 2001");
  EXPECT_EQ(last.window, 500);
  in({.at = 2001, .bytes = 1000});
  EXPECT_EQ(in({.at = 2501, .bytes = 1}), ". 1 ack 2501");
  EXPECT_EQ(last.window, 0);
  EXPECT_EQ(in({.at = 2500}), ". 1 ack 2501");

  // Our own stream goes on meanwhile.
  write(10);
  in({.at = 2501, .ack = 11});
  EXPECT_EQ(connection->unacknowledged_bytes(), 0U);
  EXPECT_EQ(received, "");

  connection->resume();
  EXPECT_EQ(wait(0s), ". 11 ack 2501");
  EXPECT_EQ(last.window, 2500);
  EXPECT_EQ(received, stream_bytes(1, 2500));
  EXPECT_EQ(stack().buffered_bytes(), 0U);
}

TEST_F(Receiving, ABacklogIsDeliveredOverSeveralTurns) {
  accept({.window_shift = 0});
  connection->pause();
  for (Position at = 1; at < 400'000; at += 50'000) in({.at = at, .bytes = 50'000});
  connection->resume();
  turn();
  turn();
  EXPECT_GT(received.size(), 0U);
  EXPECT_LT(received.size(), 200'000U);
  wait(0s);
  EXPECT_EQ(received, stream_bytes(1, 400'000));
}

TEST_F(Receiving, WhatAnExhaustedPoolCannotHoldIsNotAcknowledged) {
  config.total_buffer_bytes = 0;
  accept();
  connection->pause();
  EXPECT_EQ(in({.bytes = 30'000}), ". 1 ack 16384");
  connection->resume();
  wait(0s);
  in({.at = 16384, .bytes = 1000});
  EXPECT_EQ(received, stream_bytes(1, 17383));
}

TEST_F(Receiving, AResetOrSynInTheWindowIsChallenged) {
  accept();
  EXPECT_EQ(in({.flags = kRst, .at = 2}), ". 1 ack 1");
  EXPECT_EQ(in({.flags = kRst, .at = 1'000'000}), "");
  EXPECT_EQ(in({.flags = kSyn, .at = 1}), ". 1 ack 1");
  EXPECT_EQ(events(), "");
  EXPECT_EQ(in({.flags = kRst, .at = 1}), "");
  EXPECT_EQ(events(), "reset");
}

TEST_F(Receiving, DataWithAnImpossibleAckOrNoneIsDropped) {
  accept();
  EXPECT_EQ(in({.bytes = 10, .ack = 2}), ". 1 ack 1");
  EXPECT_EQ(in({.bytes = 10, .ack = -100'000}), ". 1 ack 1");
  EXPECT_EQ(in({.flags = kPsh, .bytes = 10}), "");
  EXPECT_EQ(in({.at = 70'000, .bytes = 10}), ". 1 ack 1");
  EXPECT_EQ(received, "");
}

TEST_F(Receiving, ChallengesAreLimited) {
  accept();
  for (int count = 0; count < 100; ++count) in({.flags = kSyn, .at = 5});
  EXPECT_EQ(counters[Counter::kChallengeAcks], 20U);
  now += 1s;
  EXPECT_EQ(in({.flags = kSyn, .at = 5}), ". 1 ack 1");
}

TEST_F(Receiving, AnOldTimestampIsRefusedAndTheEarliestUnacknowledgedOneEchoed) {
  accept(kUsualOffer, Timestamps{0xfffffff0, 0});
  in({.bytes = 10, .timestamps = Timestamps{5, 0}});
  in({.at = 11, .bytes = 10, .timestamps = Timestamps{6, 0}});
  EXPECT_EQ(last.timestamps.value().echo, 5U);
  EXPECT_EQ(in({.at = 21, .bytes = 10, .timestamps = Timestamps{0xffffffff, 0}}), ". 1 ack 21");
  EXPECT_EQ(received.size(), 20U);
}

}  // namespace
}  // namespace mx::tcp::testing
