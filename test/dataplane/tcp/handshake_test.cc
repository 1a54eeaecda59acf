// Opening connections: options, lost handshakes, cookies and limits.
#include <set>

#include "dataplane/tcp/secrets.h"
#include "test/dataplane/tcp/script.h"

namespace mx::tcp::testing {
namespace {

class Handshake : public Script {
 protected:
  std::string connect() {
    connection = stack().connect({kPeerAddress, peer_port}, now, kOurPort);
    EXPECT_EQ(turn(), "");
    CapturingLink wire;
    PacketWriter(peer, wire).send_arp_reply({true, kOurMac, kOurAddress, kPeerAddress});
    return in_frame(wire.frames.at(0));
  }
};

TEST_F(Handshake, AnswersEveryOptionThatWasOffered) {
  const SynOptions offer{.mss = 1460, .window_shift = 7, .sack_permitted = true};
  EXPECT_EQ(in({.flags = kSyn, .at = 0, .syn = offer, .timestamps = Timestamps{77, 0}}), "S. 0 ack 1");
  EXPECT_EQ(last.syn.mss, 1460);
  EXPECT_EQ(last.syn.window_shift, 9);
  EXPECT_TRUE(last.syn.sack_permitted);
  EXPECT_EQ(last.timestamps.value().echo, 77U);
  EXPECT_EQ(last.window, 65535);
  EXPECT_EQ(events(), "");
  in({.window = 20, .timestamps = Timestamps{78, 0}});
  EXPECT_EQ(events(), "open");
  // The window is 20 << 7, and timestamps take 12 bytes of each segment.
  EXPECT_EQ(write(2560), ". 1:1449 ack 1 | P. 1449:2561 ack 1");
  EXPECT_EQ(last.window << 9, 512 * 1024);
  EXPECT_EQ(write(1), "");
}

TEST_F(Handshake, APeerWithoutOptionsGetsNoneAndSmallSegments) {
  accept({});
  EXPECT_FALSE(last.syn.window_shift || last.syn.sack_permitted || last.timestamps);
  EXPECT_EQ(write(600), ". 1:537 ack 1 | P. 537:601 ack 1");
  EXPECT_EQ(in({.at = 101, .bytes = 100}), ". 601 ack 1");
}

TEST_F(Handshake, ATinyMssIsRaised) {
  accept({.mss = 1});
  EXPECT_EQ(write(100), ". 1:89 ack 1 | P. 89:101 ack 1");
}

TEST_F(Handshake, TheLastAckMayCarryDataAndFin) {
  in({.flags = kSyn, .at = 0});
  EXPECT_EQ(in({.flags = kAck | kFin, .bytes = 10}), ". 1 ack 12");
  EXPECT_EQ(events(), "open end");
  EXPECT_EQ(received, stream_bytes(1, 10));
}

TEST_F(Handshake, SynAckIsRepeatedWithBackOffAndThenForgotten) {
  in({.flags = kSyn, .at = 0});
  EXPECT_EQ(in({.flags = kSyn, .at = 0}), "S. 0 ack 1");
  for (const auto interval : {1s, 2s, 4s, 8s, 16s}) {
    EXPECT_EQ(wait(interval - 1ms), "");
    EXPECT_EQ(wait(1ms), "S. 0 ack 1");
  }
  EXPECT_EQ(wait(32s), "");
  EXPECT_EQ(stack().connections(), 0U);
  EXPECT_EQ(events(), "");
}

TEST_F(Handshake, ALostSynAckLeavesAWindowOfOneSegment) {
  in({.flags = kSyn, .at = 0, .syn = kUsualOffer});
  wait(1s);
  in({});
  EXPECT_EQ(write(3000), ". 1:1001 ack 1");
}

TEST_F(Handshake, AWrongAckIsResetAndTheRightOneStillOpens) {
  in({.flags = kSyn, .at = 0});
  EXPECT_EQ(in({.ack = 9}), "R 9");
  in({});
  EXPECT_EQ(events(), "open");
}

TEST_F(Handshake, AClosedPortResetsAllButResets) {
  stack().stop_listening();
  EXPECT_EQ(in({.flags = kSyn, .at = 0}), "R. 0 ack 1");
  EXPECT_EQ(in({.ack = 55}), "R 55");
  EXPECT_EQ(in({.flags = kRst}), "");
}

TEST_F(Handshake, ClosingTheListenerResetsHalfOpenConnections) {
  in({.flags = kSyn, .at = 0});
  stack().stop_listening();
  EXPECT_EQ(turn(), "R. 1 ack 1");
  EXPECT_EQ(stack().connections(), 0U);
}

TEST_F(Handshake, AFullTableRefuses) {
  config.max_connections = 1;
  accept();
  ++peer_port;
  in({.flags = kSyn, .at = 0});
  EXPECT_EQ(last.flags, kRst | kAck);
  EXPECT_EQ(counters[Counter::kConnectionsRefused], 1U);
  EXPECT_EQ(stack().connect({kPeerAddress, 9}, now), nullptr);
}

TEST_F(Handshake, BeyondTheBacklogACookieKeepsTheOptionsAndNoState) {
  config.max_half_open = 8;
  for (peer_port = 1; peer_port <= 100; ++peer_port) in({.flags = kSyn, .at = 0});
  const SynOptions offer{.mss = 1400, .window_shift = 5, .sack_permitted = true};
  EXPECT_EQ(in({.flags = kSyn, .at = 0, .syn = offer}), "S. 0 ack 1");
  EXPECT_EQ(stack().connections(), 8U);
  EXPECT_EQ(counters[Counter::kSynCookiesSent], 93U);

  now += kCookiePeriod;
  stack().receive(frame_of({.bytes = 5, .window = 50}), now);
  EXPECT_EQ(events(), "open");
  EXPECT_EQ(received, stream_bytes(1, 5));
  stack().stop_listening();
  stack().flush(now);
  link.frames.clear();
  EXPECT_EQ(write(1600), ". 1:1301 ack 6 | P. 1301:1601 ack 6");
  EXPECT_EQ(in({.at = 20, .bytes = 5, .window = 50}), ". 1601 ack 6 [20:25]");
}

TEST_F(Handshake, AChangedOrExpiredCookieIsReset) {
  config.max_half_open = 0;
  in({.flags = kSyn, .at = 0, .syn = kUsualOffer});
  const std::uint32_t cookie = our_initial;
  for (int bit = 0; bit < 32; ++bit) {
    our_initial = cookie ^ (1U << bit);
    EXPECT_EQ(in({}), "R 1") << bit;
  }
  our_initial = cookie;
  EXPECT_EQ(in({.at = 2}), "R 1");
  now += 2 * kCookiePeriod;
  in({.flags = kSyn, .at = 500});
  our_initial = cookie;
  EXPECT_EQ(in({}), "R 1");
  EXPECT_EQ(events(), "");
}

TEST_F(Handshake, InitialSequenceNumbersDependOnKeyFlowAndClock) {
  const Flow flow{{kPeerAddress, 1}, 2};
  Config other = config;
  other.secret = random_secret();
  const std::set numbers{initial_sequence(config, flow, now), initial_sequence(other, flow, now),
                         initial_sequence(config, {{kPeerAddress, 2}, 2}, now)};
  EXPECT_EQ(numbers.size(), 3U);
  EXPECT_EQ(initial_sequence(config, flow, now + 4ms) - initial_sequence(config, flow, now), 1000U);
}

TEST_F(Handshake, ActiveOpenWaitsForArpAndKeepsEarlyWrites) {
  EXPECT_EQ(connect(), "S 0");
  EXPECT_TRUE(last.syn.window_shift && last.syn.sack_permitted && last.timestamps);
  EXPECT_EQ(write(10), "");
  EXPECT_EQ(in({.flags = kSyn | kAck, .at = 0, .ack = 7}), "R 7");
  EXPECT_EQ(in({.flags = kSyn | kAck, .at = 0}), "P. 1:11 ack 1");
  EXPECT_EQ(events(), "open");
}

TEST_F(Handshake, ActiveOpenIsRefusedOnlyByAResetThatAcknowledgesItsSyn) {
  connect();
  in({.flags = kRst});
  in({.flags = kRst | kAck, .ack = 2});
  EXPECT_EQ(events(), "");
  in({.flags = kRst | kAck});
  EXPECT_EQ(events(), "refused");
}

TEST_F(Handshake, AHostThatAnswersNoArpIsUnreachable) {
  stack().connect({kPeerAddress, 9}, now);
  EXPECT_EQ(wait(63s), "");
  EXPECT_EQ(events(), "unreachable");
}

TEST_F(Handshake, BothSidesMayOpenAtOnce) {
  connect();
  EXPECT_EQ(in({.flags = kSyn, .at = 0}), "S. 0 ack 1");
  EXPECT_EQ(in({.flags = kSyn | kAck, .at = 0}), ". 1 ack 1");
  EXPECT_EQ(events(), "open");
}

}  // namespace
}  // namespace mx::tcp::testing
