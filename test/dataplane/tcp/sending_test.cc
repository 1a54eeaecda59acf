// Outgoing data: windows, congestion control and loss recovery. Segments hold 1000 bytes; a round trip is 10 ms.
#include <algorithm>

#include "test/dataplane/tcp/script.h"

namespace mx::tcp::testing {
namespace {

using Sending = Script;

long count_of(const std::string& segments) {
  return segments.empty() ? 0 : 1 + std::count(segments.begin(), segments.end(), '|');
}

TEST_F(Sending, SlowStartBeginsWithTenSegmentsAndDoubles) {
  accept();
  EXPECT_EQ(count_of(write(100'000)), 10);
  for (Position ack = 2001; ack <= 10'001; ack += 2000) EXPECT_EQ(count_of(in({.ack = ack})), 4);
}

TEST_F(Sending, AfterALossTheWindowIsHalvedAndGrowsByOneSegmentARound) {
  accept();
  write(100'000);
  now += 10ms;
  EXPECT_EQ(in({.sacks = {{1001, 10'001}}}),
            ". 1:1001 ack 1 | . 10001:11001 ack 1 | . 11001:12001 ack 1 | . 12001:13001 ack 1 | . 13001:14001 ack 1");
  now += 10ms;
  EXPECT_EQ(count_of(in({.ack = 14'001})), 6);
  now += 10ms;
  EXPECT_EQ(count_of(in({.ack = 20'001})), 7);
  EXPECT_EQ(counters[Counter::kFastRecoveries], 1U);
}

TEST_F(Sending, AnIdleConnectionStartsAgainFromTenSegments) {
  accept();
  write(10'000);
  in({.ack = 10'001});
  wait(1s);
  EXPECT_EQ(count_of(write(30'000)), 10);
}

TEST_F(Sending, SmallWritesLeaveAtOnceAndShareASegmentWithinATurn) {
  accept();
  EXPECT_EQ(write(10), "P. 1:11 ack 1");
  connection->send(stream_bytes(11, 10));
  connection->send(stream_bytes(21, 10));
  EXPECT_EQ(turn(), "P. 11:31 ack 1");
}

TEST_F(Sending, ASliverOfWindowIsNotUsedWhileAnAckIsDue) {
  peer_window = 1500;
  accept();
  EXPECT_EQ(write(5000), ". 1:1001 ack 1");
  EXPECT_EQ(in({.ack = 1001, .window = 500}), ". 1001:1501 ack 1");
}

TEST_F(Sending, AFullBufferBlocksUntilAQuarterHasDrained) {
  config.send_buffer_bytes = 8000;
  accept();
  write(9000);
  EXPECT_EQ(connection->unacknowledged_bytes(), 8000U);
  in({.ack = 1001});
  EXPECT_EQ(events(), "");
  in({.ack = 2001});
  EXPECT_EQ(events(), "writable");
  in({.ack = 8001});
  EXPECT_EQ(events(), "");
  EXPECT_EQ(stack().buffered_bytes(), 0U);
}

TEST_F(Sending, AFullLinkDelaysAndLosesNothing) {
  accept();
  link.full = true;
  EXPECT_EQ(write(1500), "");
  EXPECT_EQ(stack().next_deadline(), now);
  link.full = false;
  EXPECT_EQ(turn(), ". 1:1001 ack 1 | P. 1001:1501 ack 1");
  EXPECT_EQ(counters[Counter::kSegmentsRetransmitted], 0U);
}

TEST_F(Sending, TheTimerStartsAt200MillisecondsDoublesAndGivesUp) {
  accept({.mss = 1000});
  write(3000);
  for (const auto interval : {200ms, 400ms, 800ms, 1600ms}) {
    EXPECT_EQ(wait(interval - 1ms), "");
    EXPECT_EQ(wait(1ms), ". 1:1001 ack 1");
  }
  wait(110s);
  EXPECT_EQ(events(), "");
  wait(60s);
  EXPECT_EQ(events(), "timed-out");
  EXPECT_EQ(last.flags, kRst | kAck);
  EXPECT_EQ(stack().buffered_bytes(), 0U);
}

TEST_F(Sending, AnOutageIsNoRoundTrip) {
  accept({.mss = 1000});
  write(3000);
  wait(10s);
  in({.ack = 3001});
  write(10);
  EXPECT_EQ(wait(200ms), "P. 3001:3011 ack 1");
}

TEST_F(Sending, TheTimerFollowsASlowPath) {
  in({.flags = kSyn, .at = 0});
  now += 300ms;
  in({});
  write(10);
  EXPECT_EQ(wait(899ms), "");
  EXPECT_EQ(wait(1ms), "P. 1:11 ack 1");
}

TEST_F(Sending, OneSackedSegmentWaitsAQuarterRoundTripForReordering) {
  accept();
  write(3000);
  now += 10ms;
  EXPECT_EQ(in({.sacks = {{1001, 2001}}}), "");
  EXPECT_EQ(wait(2499us), "");
  EXPECT_EQ(wait(1us), ". 1:1001 ack 1");
}

TEST_F(Sending, OnceReorderingWasSeenThreeSackedSegmentsAreNotEnough) {
  accept();
  write(2000);
  now += 10ms;
  in({.sacks = {{1001, 2001}}});
  in({.ack = 2001});
  write(5000);
  now += 10ms;
  EXPECT_EQ(in({.ack = 2001, .sacks = {{3001, 7001}}}), "");
  EXPECT_EQ(in({.ack = 7001}), "");
  EXPECT_EQ(counters[Counter::kSegmentsRetransmitted], 0U);
}

TEST_F(Sending, ALostTailIsProbedAfterTwoRoundTrips) {
  accept();
  write(3000);
  EXPECT_EQ(wait(19ms), "");
  EXPECT_EQ(wait(1ms), "P. 2001:3001 ack 1");
  now += 10ms;
  EXPECT_EQ(in({.sacks = {{2001, 3001}}}), ". 1:1001 ack 1 | . 1001:2001 ack 1");
  EXPECT_EQ(counters[Counter::kRetransmissionTimeouts], 0U);
}

TEST_F(Sending, ALoneSegmentAllowsForADelayedAck) {
  accept();
  write(10);
  EXPECT_EQ(wait(199ms), "");
  EXPECT_EQ(wait(1ms), "P. 1:11 ack 1");
  EXPECT_EQ(counters[Counter::kRetransmissionTimeouts], 0U);
}

TEST_F(Sending, AProbeThatRepairedALossHalvesTheWindow) {
  accept();
  write(2000);
  wait(20ms);
  in({.ack = 2001});
  write(1000);
  in({.ack = 3001});
  EXPECT_EQ(count_of(write(20'000)), 5);
}

TEST_F(Sending, ANeedlessProbeCostsNothing) {
  accept();
  write(2000);
  wait(20ms);
  in({.ack = 2001});
  in({.ack = 2001, .sacks = {{1001, 2001}}});
  write(1000);
  in({.ack = 3001});
  EXPECT_EQ(count_of(write(20'000)), 10);
}

TEST_F(Sending, ALostRetransmissionIsFoundByWhatFollowsIt) {
  accept();
  write(11'000);
  now += 10ms;
  EXPECT_EQ(in({.sacks = {{1001, 10'001}}}), ". 1:1001 ack 1 | P. 10001:11001 ack 1");
  now += 10ms;
  EXPECT_EQ(in({.sacks = {{1001, 11'001}}}), ". 1:1001 ack 1");
  EXPECT_EQ(counters[Counter::kRetransmissionTimeouts], 0U);
}

TEST_F(Sending, ALostRetransmissionWithNothingBehindItIsProbed) {
  accept();
  write(5000);
  now += 10ms;
  EXPECT_EQ(in({.sacks = {{1001, 5001}}}), ". 1:1001 ack 1");
  EXPECT_EQ(wait(20ms), ". 1:1001 ack 1");
  EXPECT_EQ(wait(40ms), ". 1:1001 ack 1");
  EXPECT_EQ(counters[Counter::kRetransmissionTimeouts], 0U);
}

TEST_F(Sending, SmallLostSegmentsGoAgainAsOne) {
  accept();
  for (int count = 0; count < 6; ++count) write(10);
  now += 10ms;
  EXPECT_EQ(in({.sacks = {{31, 61}}}), ". 1:31 ack 1");
}

TEST_F(Sending, DataThatThePeerSackedAndThenDroppedGoesAgain) {
  accept();
  write(2000);
  in({.sacks = {{1001, 2001}}});
  in({.ack = 1001});
  wait(1s);
  EXPECT_EQ(to_position(last.sequence, our_initial, 0), 1001);
  in({.ack = 2001});
  EXPECT_EQ(wait(5s), "");
}

TEST_F(Sending, SacksOfWhatWasNeverSentAreIgnored) {
  accept();
  write(5000);
  now += 10ms;
  EXPECT_EQ(in({.sacks = {{1001, 9001}, {4001, 2001}}}), "");
  EXPECT_EQ(wait(5ms), "");
}

TEST_F(Sending, WithoutSackThreeDuplicatesAndPartialAcksRepair) {
  accept({.mss = 1000});
  write(8000);
  EXPECT_EQ(in({}), "");
  EXPECT_EQ(in({}), "");
  EXPECT_EQ(in({}), ". 1:1001 ack 1");
  EXPECT_EQ(in({}), "");
  EXPECT_EQ(in({.ack = 3001}), ". 3001:4001 ack 1");
  EXPECT_EQ(in({.ack = 8001}), "");
}

TEST_F(Sending, AClosedWindowIsProbedForAsLongAsThePeerAnswers) {
  peer_window = 0;
  accept();
  EXPECT_EQ(write(10), "");
  EXPECT_EQ(wait(200ms), ". 0 ack 1");
  EXPECT_EQ(wait(400ms), ". 0 ack 1");
  for (int minute = 0; minute < 20; ++minute) {
    EXPECT_NE(wait(60s), "");
    in({});
  }
  EXPECT_EQ(in({.window = 100}), "P. 1:11 ack 1");
  EXPECT_EQ(events(), "");
}

TEST_F(Sending, AClosedWindowAndSilenceEndTheConnection) {
  peer_window = 0;
  accept();
  write(10);
  wait(140s);
  EXPECT_EQ(events(), "timed-out");
}

TEST_F(Sending, AWindowThatWasTakenBackIsRefilledAsSoonAsItOpens) {
  accept();
  write(1000);
  in({.window = 0});
  wait(30s);
  EXPECT_EQ(in({}), "P. 1:1001 ack 1");
}

TEST_F(Sending, AReorderedSegmentDoesNotBringBackAnOldWindow) {
  accept();
  in({.at = 11, .bytes = 10, .window = 0});
  in({.at = 1, .bytes = 10, .window = 5000});
  EXPECT_EQ(write(10), "");
}

}  // namespace
}  // namespace mx::tcp::testing
