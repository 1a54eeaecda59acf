// Sending from a shard's blocks, on devices that do more or less by themselves.
#include <random>

#include "test/dataplane/dpdk/ring_port.h"

namespace mx::dataplane::dpdk {
namespace {

class Output : public RingPort, public ::testing::WithParamInterface<Capabilities> {
 protected:
  void connect_to_shard_0(std::size_t count) {
    while (streams.size() < count) {
      tcp::Connection& connection = connect();
      if (owner != 0) continue;
      peers.push_back(&connection);
      streams.push_back(stream);
    }
  }

  std::vector<tcp::Connection*> peers;
  std::vector<StreamId> streams;
};

TEST_P(Output, AFanOutIsCopiedOnceWhereTheDeviceSumsAndTakesChains) {
  open(GetParam());
  connect_to_shard_0(4);
  const std::string text = numbered(10'001);
  for (const StreamId each : streams) {
    owner = 0;
    stream = each;
    write("odd");
  }
  write(pool.copy_of(text), streams);
  EXPECT_GT(pool.balance_bytes(), 0);
  run();
  for (const tcp::Connection* peer : peers) EXPECT_TRUE(received_by[peer] == "odd" + text);
  EXPECT_EQ(shared_bytes, GetParam().computes_tcp_checksums ? 3 * text.size() : 0);
  EXPECT_LE(longest_chain, GetParam().max_chain);
  EXPECT_EQ(pool.balance_bytes(), 0);
}

TEST_P(Output, BlocksThatAreUsedAgainArriveWholeThroughLoss) {
  open(GetParam());
  connect_to_shard_0(3);
  std::mt19937 random(1);
  drops_output = [&] { return random() % 30 == 0; };
  const std::string text = numbered(500'000);
  for (std::string_view rest = text; !rest.empty(); run(static_cast<int>(random() % 8))) {
    const std::string_view part = rest.substr(0, 1 + random() % 20'000);
    write(pool.copy_of(part), streams);
    rest.remove_prefix(part.size());
  }
  for (int round = 0; round < 5000 && received.size() < peers.size() * text.size(); ++round) run();
  for (const tcp::Connection* peer : peers) EXPECT_TRUE(received_by[peer] == text);
  EXPECT_GT(counters[0].tcp[tcp::Counter::kSegmentsRetransmitted], 0U);
  EXPECT_LE(longest_chain, GetParam().max_chain);
}

TEST_P(Output, InAVlanEveryFrameIsTaggedAndOnlyItsOwnAreHeard) {
  open(GetParam(), 0x123);
  std::string tag("\x81\x00\xa1\x23", 4);  // with a priority
  on_input = [&](std::string& frame) { frame.insert(12, tag); };
  on_output = [](std::string& frame) {
    EXPECT_EQ(frame.substr(12, 4), std::string("\x81\x00\x01\x23", 4));
    frame.erase(12, 4);
  };
  tcp::Connection& connection = connect();
  write(numbered(100'000));
  connection.send(numbered(100'000));
  run(100);
  EXPECT_TRUE(received == numbered(100'000) && events[owner].data[stream] == received);
  for (const std::string& other : {std::string("\x81\x00\x01\x24", 4), std::string()}) {
    tag = other;
    client.connect({0xc0000202, *kListening.plain}, now);
    run();
  }
  EXPECT_EQ(events[0].opened.size() + events[1].opened.size(), 1U);
  EXPECT_EQ(counters[0].queue.other_vlan.get(), 2U);
  for (int count = 0; count < 100; ++count) client.connect({0xc0000202, *kListening.plain}, now);
  run(1);
  EXPECT_EQ(counters[0].queue.other_vlan.get(), 102U);
}

INSTANTIATE_TEST_SUITE_P(
    Devices, Output,
    ::testing::Values(Capabilities{.driver = "plain", .queue_pairs = kShards},
                      Capabilities{.driver = "chains", .queue_pairs = kShards, .max_chain = 2},
                      Capabilities{
                          .driver = "sums", .queue_pairs = kShards, .computes_tcp_checksums = true, .max_chain = 2},
                      Capabilities{.driver = "segments",
                                   .queue_pairs = kShards,
                                   .computes_ip_checksums = true,
                                   .computes_tcp_checksums = true,
                                   .segments_tcp = true,
                                   .max_chain = 8}),
    [](const auto& info) { return info.param.driver; });

TEST_F(Output, StalledPeersHoldASixteenthOfTheBoundInBlocks) {
  open();
  connect_to_shard_0(4);
  drops_output = [] { return true; };
  for (int round = 0; round < 3; ++round) {
    for (const StreamId each : streams) {
      Block* const block = pool.allocate(256 << 10);
      block->append(numbered(5000));
      write(block, {each});
    }
  }
  EXPECT_GT(pool.balance_bytes(), memory.limit_bytes() / 32 / kShards);
  EXPECT_LE(pool.balance_bytes(), memory.limit_bytes() / 16 / kShards);
  EXPECT_GE(transports[0]->held_memory(streams[0]).other_bytes, 15'000U);
}

TEST_F(Output, SegmentsTooSmallForTheDeviceAreCutInSoftware) {
  open({.queue_pairs = kShards,
        .computes_ip_checksums = true,
        .computes_tcp_checksums = true,
        .segments_tcp = true,
        .max_chain = 8});
  tcp::Config narrow = make_stack_config("192.0.2.1", "", 24, "");
  narrow.mtu = 200;
  std::destroy_at(&client);
  std::construct_at(&client, narrow, *this, *this, client_counters);
  connect();
  write(numbered(100'000));
  run(200);
  EXPECT_TRUE(received == numbered(100'000));
  EXPECT_EQ(longest_chain, 1U);
}

}  // namespace
}  // namespace mx::dataplane::dpdk
