// The ways in which a connection ends.
#include "test/dataplane/tcp/script.h"

namespace mx::tcp::testing {
namespace {

using Closing = Script;

TEST_F(Closing, AfterThePeersFinWeStillSend) {
  accept();
  EXPECT_EQ(in({.flags = kAck | kFin}), ". 1 ack 2");
  EXPECT_EQ(events(), "end");
  connection->send(stream_bytes(1, 10));
  connection->close();
  EXPECT_EQ(turn(), "FP. 1:11 ack 2");
  EXPECT_EQ(in({.at = 2, .ack = 12}), "");
  EXPECT_EQ(stack().connections(), 0U);
}

TEST_F(Closing, AfterOurFinWeStillReceiveAndThenWaitOutTimeWait) {
  accept();
  connection->shutdown();
  EXPECT_EQ(turn(), "F. 1 ack 1");
  EXPECT_EQ(connection->send("late"), 0U);
  in({.bytes = 10, .ack = 2});
  EXPECT_EQ(connection->state(), State::kFinWait2);
  EXPECT_EQ(in({.flags = kAck | kFin, .at = 11, .ack = 2}), ". 2 ack 12");
  EXPECT_EQ(received, stream_bytes(1, 10));
  connection->close();
  wait(30s);
  EXPECT_EQ(in({.flags = kAck | kFin, .at = 11, .ack = 2}), ". 2 ack 12");
  in({.flags = kRst, .at = 12});
  EXPECT_EQ(wait(59s), "");
  EXPECT_EQ(stack().connections(), 1U);
  EXPECT_EQ(wait(1s), "");
  EXPECT_EQ(stack().connections(), 0U);
}

TEST_F(Closing, FinsMayCross) {
  accept();
  connection->shutdown();
  turn();
  EXPECT_EQ(in({.flags = kAck | kFin}), ". 2 ack 2");
  EXPECT_EQ(connection->state(), State::kClosing);
  in({.at = 2, .ack = 2});
  EXPECT_EQ(connection->state(), State::kTimeWait);
}

TEST_F(Closing, ALostFinGoesAgain) {
  accept();
  connection->close();
  turn();
  EXPECT_EQ(wait(200ms), "F. 1 ack 1");
}

TEST_F(Closing, ANewerSynEndsTimeWaitAndAnOldOneDoesNot) {
  accept();
  connection->close();
  turn();
  in({.flags = kAck | kFin, .ack = 2});
  EXPECT_EQ(in({.flags = kSyn, .at = 0}), ". 2 ack 2");
  peer_initial += 5000;
  accept();
  EXPECT_EQ(stack().connections(), 1U);
}

TEST_F(Closing, APeerThatResetsOurAnswerToItsSynGetsInAboveTheOldSequenceNumbers) {
  accept();
  write(9000);  // more than the clock of the initial numbers gains meanwhile
  connection->close();
  turn();
  in({.flags = kAck | kFin, .ack = 9002});
  const std::uint32_t old_end = our_initial + 9002;
  peer_initial -= 5000;
  EXPECT_EQ(in({.flags = kSyn, .at = 0}), ". 9002 ack 5002");
  in({.flags = kRst, .at = 5002});
  accept();
  EXPECT_GT(static_cast<std::int32_t>(our_initial - old_end), 0);
}

TEST_F(Closing, TimeWaitIsBounded) {
  config.max_time_wait = 2;
  for (peer_port = 1; peer_port <= 5; ++peer_port) {
    accept();
    connection->close();
    turn();
    EXPECT_EQ(in({.flags = kAck | kFin, .ack = 2}), ". 2 ack 2");
  }
  EXPECT_EQ(stack().connections(), 2U);
  EXPECT_EQ(counters[Counter::kTimeWaitOverflows], 3U);
}

TEST_F(Closing, DataForAClosedConnectionResetsItOnlyOnceOursArrived) {
  accept();
  write(10);
  connection->close();
  turn();
  in({.bytes = 5});
  EXPECT_EQ(wait(1ms), "");
  EXPECT_EQ(in({.bytes = 5, .ack = 12}), "R. 12 ack 1");
  EXPECT_EQ(received, "");
  EXPECT_EQ(stack().connections(), 0U);
}

TEST_F(Closing, APeerThatNeverClosesIsResetAfterAMinute) {
  accept();
  connection->close();
  turn();
  in({.ack = 2});
  EXPECT_EQ(wait(59s), "");
  EXPECT_EQ(wait(1s), "R. 2 ack 1");
  EXPECT_EQ(stack().connections(), 0U);
}

TEST_F(Closing, BytesBeforeAResetAreDeliveredBeforeItIsReported) {
  config.send_buffer_bytes = 100;
  accept();
  connection->pause();
  write(200);
  in({.bytes = 100});
  in({.flags = kRst, .at = 101});
  EXPECT_EQ(events(), "writable");
  EXPECT_TRUE(connection->remote_is_done());
  connection->resume();
  wait(0s);
  EXPECT_EQ(received, stream_bytes(1, 100));
  EXPECT_EQ(events(), "reset");
  connection->close();
  EXPECT_EQ(turn(), "");
  EXPECT_EQ(stack().connections(), 0U);
}

TEST_F(Closing, AbortingInACallbackSilencesTheRest) {
  accept();
  after_data = [this] { connection->abort(); };
  in({.flags = kAck | kFin, .at = 11, .bytes = 10});
  EXPECT_EQ(in({.bytes = 10}), "R. 1 ack 22");
  EXPECT_EQ(received.size(), 10U);
  EXPECT_EQ(events(), "");
  EXPECT_EQ(stack().buffered_bytes(), 0U);
}

TEST_F(Closing, KeepaliveFindsADeadHostAndSparesALiveOne) {
  accept();
  EXPECT_EQ(wait(29s), "");
  EXPECT_EQ(wait(1s), ". 0 ack 1");
  in({});
  EXPECT_EQ(wait(29s), "");
  wait(60s);
  EXPECT_EQ(counters[Counter::kKeepaliveProbes], 7U);
  EXPECT_EQ(events(), "");
  EXPECT_EQ(wait(1s), "R. 1 ack 1");
  EXPECT_EQ(events(), "timed-out");
}

TEST_F(Closing, AtExitOnlyPeersThatWouldWaitAreReset) {
  accept();
  connection->close();
  turn();
  ++peer_port;
  accept();
  stack().abort_all();
  EXPECT_EQ(turn(), "R. 1 ack 1");
  EXPECT_EQ(stack().connections(), 0U);
}

}  // namespace
}  // namespace mx::tcp::testing
