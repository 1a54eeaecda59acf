// Many segments at once: trains on the way in; loans, and cutting by the link, on the way out.
#include "test/dataplane/tcp/script.h"

namespace mx::tcp::testing {
namespace {

class Bulk : public Script {
 protected:
  std::vector<std::string> stream_frames(int count, Position at = 1) {
    std::vector<std::string> frames;
    for (int index = 0; index < count; ++index) frames.push_back(frame_of({.at = at + 100L * index, .bytes = 100}));
    return frames;
  }
};

TEST_F(Bulk, ATrainIsTakenAsOneAndAcknowledgedAsOftenAsItsPackets) {
  accept();
  EXPECT_EQ(in_burst(stream_frames(40)), ". 1 ack 3201 | . 1 ack 4001");
  EXPECT_EQ(received, stream_bytes(1, 4000));
  EXPECT_EQ(deliveries, 4);
  EXPECT_EQ(counters[Counter::kSegmentsReceived], 2U + 40);
}

TEST_F(Bulk, ATrainKeepsToItsSpace) {
  accept();
  space.resize(250);
  in_burst(stream_frames(6));
  EXPECT_EQ(received, stream_bytes(1, 600));
  EXPECT_EQ(deliveries, 4);
}

TEST_F(Bulk, DamageToAnyByteKeepsAPacketOutOfATrain) {
  accept();
  // The sender's MAC address is under no checksum.
  for (std::size_t at = 0; at < stream_frames(1)[0].size(); at += at == 5 ? 7 : 1) {
    const std::size_t before = received.size();
    std::vector<std::string> frames = stream_frames(3, static_cast<Position>(before) + 1);
    frames[2][at] ^= 0x10;
    in_burst(frames);
    ASSERT_EQ(received.size(), before + 200) << at;
  }
  EXPECT_EQ(received, stream_bytes(1, std::ssize(received)));
}

TEST_F(Bulk, WhatAPacketSaysBesideItsDataIsNotLostInATrain) {
  accept();
  write(10);
  in_burst({frame_of({.at = 1, .bytes = 100}), frame_of({.at = 101, .bytes = 100, .ack = 11}),
            frame_of({.at = 201, .bytes = 100, .ack = 11, .window = 5})});
  EXPECT_EQ(connection->unacknowledged_bytes(), 0U);
  EXPECT_EQ(write(10), ". 11:16 ack 301");
  in_burst({frame_of({.at = 301, .bytes = 100, .ack = 11}),
            frame_of({.flags = kAck | kFin, .at = 401, .bytes = 100, .ack = 11})});
  EXPECT_EQ(events(), "end");
  EXPECT_EQ(received, stream_bytes(1, 500));
}

TEST_F(Bulk, AGapEndsATrain) {
  accept();
  std::vector<std::string> frames = stream_frames(5);
  frames.erase(frames.begin() + 3);
  EXPECT_EQ(in_burst(frames), ". 1 ack 301 [401:501]");
}

TEST_F(Bulk, ANeedlessProbeCostsExtraAcksForAFewHundredSegmentsOnly) {
  accept();
  in_burst(stream_frames(2));
  in_burst(stream_frames(1));
  EXPECT_EQ(in_burst(stream_frames(4, 201)), ". 1 ack 401 | . 1 ack 601");
  in_burst(stream_frames(510, 601));
  EXPECT_EQ(in_burst(stream_frames(4, 51'601)), ". 1 ack 52001");
}

TEST_F(Bulk, AWindowFollowsTheReaderAndIsNeverTakenBack) {
  config.receive_buffer_bytes = 2000;
  accept();
  Position at = 1;
  const auto window_after = [&](int packets) {
    const Position edge = at + last.window;
    now += 10ms;
    in_burst(stream_frames(packets, at));
    wait(1ms);
    at += 100L * packets;
    EXPECT_GE(at + last.window, edge);
    return last.window;
  };
  for (int round = 0; round < 3; ++round) window_after(20);
  EXPECT_GT(window_after(20), 7000);
  for (int round = 0; round < 60; ++round) window_after(1);
  EXPECT_EQ(window_after(1), 2000);
}

TEST_F(Bulk, OnlyTheLastOfCutSegmentsEndsTheStream) {
  config.segmentation_offload_bytes = 60'000;
  accept();
  link.full = true;
  write(2500);
  connection->shutdown();
  link.full = false;
  EXPECT_EQ(turn(), ". 1:1001 ack 1 | . 1001:2001 ack 1 | FP. 2001:2501 ack 1");
  EXPECT_EQ(counters[Counter::kSegmentsSent], 1U + 3);
}

TEST_F(Bulk, ALoanIsSentAgainAndHeldUntilItsLastByteIsAcknowledged) {
  accept();
  write(5000, &loans[0]);
  EXPECT_EQ(stack().buffered_bytes(), 0U);
  EXPECT_EQ(connection->borrowed_bytes(), 5000U);
  in({.ack = 4001});
  EXPECT_TRUE(wait(250ms).starts_with("P. 4001:5001 ack 1"));
  EXPECT_TRUE(loans[0].is_held());
  in({.ack = 5001});
  EXPECT_FALSE(loans[0].is_held());
}

TEST_F(Bulk, ASmallPartIsCopiedAndAResetGivesLoansBack) {
  accept();
  write(SendBuffer::kMinBorrowedBytes - 1, &loans[0]);
  write(SendBuffer::kMinBorrowedBytes, &loans[1]);
  EXPECT_FALSE(loans[0].is_held());
  EXPECT_TRUE(loans[1].is_held());
  in({.flags = kRst});
  EXPECT_FALSE(loans[1].is_held());
}

TEST_F(Bulk, AStalledPeerKeepsLittleOfLargeLoansAlive) {
  accept();
  for (TestLoan& loan : loans) {
    loan.size_bytes = SendBuffer::kLoanSlackBytes / 4;
    write(5000, &loan);
  }
  EXPECT_EQ(std::ranges::count_if(loans, &TestLoan::is_held), 4);
  EXPECT_EQ(connection->unacknowledged_bytes(), 5000 * loans.size());
}

}  // namespace
}  // namespace mx::tcp::testing
