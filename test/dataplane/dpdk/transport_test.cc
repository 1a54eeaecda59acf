// The transport as a shard sees it.
#include <sched.h>

#include <random>
#include <thread>

#include "dataplane/transport/dpdk/eal.h"
#include "test/dataplane/dpdk/ring_port.h"

namespace mx::dataplane::dpdk {
namespace {

class Dpdk : public ::testing::Environment {
  void SetUp() override {
    setenv("RUNTIME_DIRECTORY", ::testing::TempDir().c_str(), 1);
    cpu_set_t before;
    cpu_set_t after;
    sched_getaffinity(0, sizeof before, &before);
    eal_.emplace("--no-huge -m 128 --no-pci --no-shconf --no-telemetry");
    sched_getaffinity(0, sizeof after, &after);
    EXPECT_TRUE(CPU_EQUAL(&before, &after));
  }
  void TearDown() override { eal_.reset(); }

  std::optional<Eal> eal_;
};

const auto* const kDpdk = ::testing::AddGlobalTestEnvironment(new Dpdk);

TEST_F(RingPort, AFlowStaysWithItsShardOnWhicheverQueueItArrives) {
  open();
  for (int count = 0; count < 40; ++count) {
    tcp::Connection& connection = connect();
    for (const char* word : {"one ", "two"}) {
      arrival_queue = 1 - arrival_queue;
      connection.send(word);
      run(3);
    }
    EXPECT_EQ(events[owner].data[stream], "one two");
  }
  EXPECT_GT(std::min(events[0].opened.size(), events[1].opened.size()), 10U);
  EXPECT_EQ(client_counters[tcp::Counter::kSegmentsRetransmitted], 0U);
}

TEST_F(RingPort, WithRssTheDevicesChoiceStands) {
  open({.queue_pairs = kShards, .hashes_tcp_flows = true, .redirection_table_size = 128});
  arrival_queue = 1;
  for (int count = 0; count < 10; ++count) connect();
  EXPECT_EQ(events[1].opened.size(), 10U);
  // Only ARP crossed, which shard 0 answered.
  EXPECT_LT(steering->handed_over(1), 4U);
}

TEST_F(RingPort, EachListenerIsNamedUntilAcceptingStops) {
  open();
  connect(*kListening.tls);
  EXPECT_EQ(events[owner].last_opened, "192.0.2.1 tls");
  connect();
  EXPECT_EQ(events[owner].last_opened, "192.0.2.1 plain");
  for (auto& transport : transports) transport->stop_accepting();
  const tcp::Connection& late = *client.connect({0xc0000202, *kListening.plain}, now);
  run();
  EXPECT_EQ(late.failure(), tcp::Failure::kRefused);
}

TEST_F(RingPort, ASendBlocksAtAFullBufferAndGoesOnWhenThePeerReads) {
  open();
  tcp::Connection& connection = connect();
  connection.pause();
  const std::string text = numbered(900'000);
  const Send first = write(text);
  EXPECT_EQ(first.taken, 512U * 1024);
  EXPECT_FALSE(first.failed);
  EXPECT_GT(transports[owner]->unacknowledged_bytes(stream), 0U);
  run(200);
  EXPECT_EQ(events[owner].writable, 1);
  EXPECT_EQ(write(text.substr(first.taken)).taken, text.size() - first.taken);
  transports[owner]->shutdown_output(stream);
  connection.resume();
  run(200);
  EXPECT_TRUE(received == text + "<end>");
  EXPECT_EQ(transports[owner]->unacknowledged_bytes(stream), 0U);
}

TEST_F(RingPort, APausedStreamIsSeenToBeDeadAndStillGivesItsBytesAndOneEnd) {
  open();
  tcp::Connection& connection = connect();
  transports[owner]->stop_reading(stream);
  connection.send("last words");
  connection.shutdown();
  run();
  connection.abort();
  run();
  EXPECT_TRUE(transports[owner]->is_dead(stream));
  EXPECT_TRUE(write("late").failed);
  EXPECT_TRUE(events[owner].data.empty());
  transports[owner]->resume_reading(stream);
  run();
  EXPECT_EQ(events[owner].data[stream], "last words");
  EXPECT_EQ(events[owner].ends, std::vector{false});
}

TEST_F(RingPort, PeersLearnAtOnceThatTheBrokerIsGone) {
  open();
  connect();
  transports = {};
  run(1);
  EXPECT_EQ(received, "<failed>");
}

TEST_F(RingPort, OffloadsAreRequestedAsDpdkSpecifies) {
  open({.queue_pairs = kShards,
        .computes_ip_checksums = true,
        .computes_tcp_checksums = true,
        .segments_tcp = true,
        .max_chain = 8});
  connect();
  write(numbered(400'000));
  run(200);
  EXPECT_TRUE(received == numbered(400'000));
  EXPECT_GE(longest_chain, 7U);
  EXPECT_LE(longest_chain, 8U);
}

TEST_F(RingPort, PacketsForAShardThatDoesNotTurnAreBoundedAndCounted) {
  open();
  connect();
  transports[1].reset();
  for (int count = 0; count < 5000; ++count) {
    client.connect({0xc0000202, 9}, now);
    if (count % 50 == 0) run(2);
  }
  EXPECT_GT(steering->dropped(0), 0U);
  EXPECT_LT(steering->handed_over(0), Port::kHandOverPackets + 10);
}

TEST_F(RingPort, EachShardConnectsWhicheverQueueTheAnswersReach) {
  open({.queue_pairs = kShards, .hashes_tcp_flows = true, .redirection_table_size = 128});
  client.listen(7);
  const proto::IpAddress there = proto::IpAddress::parse("192.0.2.1").value();
  for (int count = 0; count < 8; ++count) {
    owner = count % 2;
    arrival_queue = count / 2 % 2;
    stream = transports[owner]->connect({there, 7});
    run();
    ASSERT_EQ(events[owner].opened.size(), count / 2 + 1U);
    EXPECT_EQ(events[owner].opened.back(), stream);
    write("hello");
    run();
    EXPECT_EQ(std::exchange(received, {}), "hello");
  }
  transports[0]->connect({there, 9});
  run();
  EXPECT_EQ(events[0].ends, std::vector{true});
  EXPECT_THROW(transports[0]->connect({proto::IpAddress::parse("::1").value(), 7}), std::system_error);
}

// The fixture checks the "once".
TEST_F(RingPort, InputComesOnceAPollThroughLossAndWithinTheReadLimit) {
  open();
  const std::string text = numbered(200'000);
  for (const std::size_t limit : {SIZE_MAX, std::size_t{16 * 1024}}) {
    std::vector<std::tuple<tcp::Connection*, unsigned, StreamId>> flows;
    loses = [] { return false; };
    for (int count = 0; count < 6; ++count) {
      tcp::Connection& connection = connect();
      flows.emplace_back(&connection, owner, stream);
    }
    for (unsigned shard = 0; shard < kShards; ++shard) {
      transports[shard]->limit_reads(limit);
      events[shard].largest_read_bytes = 0;
      events[shard].ends.clear();
    }
    loses = [random = std::mt19937(1)]() mutable { return random() % 50 == 0; };
    for (const auto& [connection, shard, id] : flows) {
      connection->send(text);
      connection->shutdown();
    }
    for (int round = 0; round < 2000 && events[0].ends.size() + events[1].ends.size() < flows.size(); ++round) run();
    for (const auto& [connection, shard, id] : flows) EXPECT_TRUE(events[shard].data[id] == text);
    const std::size_t largest_bytes = std::max(events[0].largest_read_bytes, events[1].largest_read_bytes);
    EXPECT_GT(largest_bytes, 8000U);
    EXPECT_LE(largest_bytes, limit);
  }
}

TEST_F(RingPort, BuffersAreChargedToTheirStreamsAndKeepToAnEighthOfTheBound) {
  open();
  std::vector<std::pair<unsigned, StreamId>> stalled;
  for (int count = 0; count < 24; ++count) {
    connect().pause();
    stalled.emplace_back(owner, stream);
    for (int round = 0; round < 2; ++round) {
      write(std::string(600'000, 'x'));
      run(30);
    }
  }
  std::int64_t sum = 0;
  for (const auto& [shard, id] : stalled) sum += transports[shard]->held_memory(id).total_bytes();
  EXPECT_EQ(memory.used_bytes(), sum);
  EXPECT_GT(sum, memory.limit_bytes() / 16);
  EXPECT_LT(sum, memory.limit_bytes() / 8 + 24 * 64 * 1024);

  // What is closed lingers until the bound is passed, and no longer.
  for (const auto& [shard, id] : stalled) transports[shard]->close(id);
  run();
  EXPECT_GT(memory.used_bytes(), memory.limit_bytes() / 16);
  const std::shared_ptr<void> rest = memory.borrow(memory.limit_bytes());
  run();
  EXPECT_EQ(memory.used_bytes(), memory.limit_bytes());
}

TEST_F(RingPort, OurOwnPauseTimesNobodyOut) {
  open();
  connect();
  loses = [] { return true; };
  write("before the pause");
  run(1);
  now += 1h;
  transports[owner]->poll(Instant(now));
  EXPECT_FALSE(transports[owner]->is_dead(stream));
  for (const tcp::Time end = now + 200s; now < end;) transports[owner]->poll(Instant(now += 100ms));
  EXPECT_EQ(events[owner].ends, std::vector{true});
}

// A missed wake-up would sleep for the hour, and the test would time out.
TEST_F(RingPort, AWakeEndsTheCurrentSleepOrTheNext) {
  open();
  std::atomic<int> slept = 0;
  std::thread waker([&] {
    for (int round = 0; round < 200; ++round) {
      steering->wake(0);
      slept.wait(round);
    }
  });
  for (int round = 0; round < 200; ++round) {
    pollfd watched = kNotWatched;
    sleep_on({&watched, 1}, steering->begin_wait(0, 1h, watched));
    steering->end_wait(0, watched);
    ++slept;
    slept.notify_one();
  }
  waker.join();
  EXPECT_EQ(slept, 200);
}

}  // namespace
}  // namespace mx::dataplane::dpdk
