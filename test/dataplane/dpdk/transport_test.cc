// The transports of two shards on a real DPDK port made of rings, with a client stack at the rings' other ends.
#include <gtest/gtest.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <sched.h>

#include <map>
#include <random>
#include <set>
#include <thread>

#include "dataplane/tcp/stack.h"
#include "dataplane/transport/dpdk/addressing.h"
#include "dataplane/transport/dpdk/dpdk_transport.h"
#include "dataplane/transport/dpdk/eal.h"

namespace mx::dataplane::dpdk {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kShards = 2;
constexpr ListeningPorts kListening{1980, 1981};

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

struct Events : StreamEvents {
  virtual ~Events() = default;
  void on_open(StreamId stream, const proto::SocketAddress& remote, Listener listener) override {
    opened.push_back(stream);
    last_opened = remote.ip.to_string() + (listener == Listener::kTls ? " tls" : " plain");
  }
  std::span<char> input_space(StreamId /*stream*/) override { return space; }
  void on_data(StreamId stream, std::string_view bytes) override {
    EXPECT_TRUE(read_in_this_poll.insert(stream).second) << "input came twice in one poll";
    data[stream] += bytes;
    largest_read_bytes = std::max(largest_read_bytes, bytes.size());
  }
  void on_end(StreamId /*stream*/, bool failed) override { ends.push_back(failed); }
  void on_writable(StreamId /*stream*/) override { ++writable; }

  std::vector<char> space = std::vector<char>(kReadBudgetBytes);
  std::vector<StreamId> opened;
  std::string last_opened;
  std::map<StreamId, std::string> data;
  std::vector<bool> ends;
  int writable = 0;
  std::set<StreamId> read_in_this_poll;
  std::size_t largest_read_bytes = 0;
};

class RingPort : public ::testing::Test, public tcp::Link, public tcp::Application {
 protected:
  // A ring port has no offloads, so those of `pretended` are carried out, and checked, by `take_from_device`.
  void open(const Capabilities& pretended = {.queue_pairs = kShards}) {
    for (unsigned index = 0; index < rings_.size(); ++index) {
      rings_[index] = rte_ring_create(("ring" + std::to_string(index)).c_str(), 4096, SOCKET_ID_ANY, 0);
    }
    static int ports = 0;
    const auto id = static_cast<std::uint16_t>(
        rte_eth_from_rings(std::to_string(++ports).c_str(), rings_.data(), kShards, &rings_[kShards], kShards, 0));
    port.emplace(id, plan_port(Port::capabilities(id), kShards, 1500));
    const_cast<PortPlan&>(port->plan()) = plan_port(pretended, kShards, 1500);
    buffers_ = port->free_buffers();
    steering.emplace(*port, kListening);
    for (unsigned shard = 0; shard < kShards; ++shard) {
      transports[shard] = make_transport(*port, *steering, shard, server_, memory, counters[shard]);
      transports[shard]->start(events[shard]);
    }
  }

  void TearDown() override {
    transports = {};
    EXPECT_EQ(memory.used_bytes(), 0);
    steering.reset();
    for (rte_ring* ring : rings_) {
      for (void* packet = nullptr; rte_ring_dequeue(ring, &packet) == 0;)
        rte_pktmbuf_free(static_cast<rte_mbuf*>(packet));
    }
    EXPECT_EQ(port->free_buffers(), buffers_);
    port.reset();
    for (rte_ring* ring : rings_) rte_ring_free(ring);
  }

  void run(int turns = 20) {
    while (turns-- > 0) {
      now += 50us;
      client.flush(now);
      for (auto& transport : transports) {
        if (transport) transport->poll(Instant(now));
      }
      for (Events& own : events) own.read_in_this_poll.clear();
      take_from_device();
      client.advance(now);
    }
  }

  // Returns the client's end, and notes the broker's.
  tcp::Connection& connect(std::uint16_t to = *kListening.plain) {
    const std::size_t before = events[1].opened.size();
    tcp::Connection& connection = *client.connect({server_.address, to}, now);
    run();
    owner = events[1].opened.size() > before ? 1 : 0;
    stream = events[owner].opened.at(events[owner].opened.size() - 1);
    return connection;
  }

  Send write(std::string bytes) {
    std::array<iovec, 2> parts{{{bytes.data(), 1}, {bytes.data() + 1, bytes.size() - 1}}};
    Send one{.stream = stream, .parts = parts, .bytes = bytes.size()};
    transports[owner]->send({&one, 1});
    return one;
  }

  bool send(const tcp::OutgoingFrame& frame) override {
    if (loses()) return true;
    std::string bytes(frame.headers);
    for (const std::string_view piece : frame.payload) bytes += piece;
    rte_mbuf* packet = rte_pktmbuf_alloc(port->pool());
    bytes.copy(rte_pktmbuf_append(packet, bytes.size()), bytes.size());
    return rte_ring_enqueue(rings_[arrival_queue], packet) == 0;
  }

  void on_open(tcp::Connection& /*connection*/) override {}
  void on_data(tcp::Connection& /*connection*/, std::string_view bytes) override { received += bytes; }
  void on_end_of_stream(tcp::Connection& /*connection*/) override { received += "<end>"; }
  void on_writable(tcp::Connection& /*connection*/) override {}
  void on_failure(tcp::Connection& /*connection*/, tcp::Failure /*failure*/) override { received += "<failed>"; }

  Budget memory{32 << 20};
  std::optional<Port> port;
  std::optional<Steering> steering;
  std::array<ShardCounters, kShards> counters;
  std::array<Events, kShards> events;
  std::array<std::unique_ptr<Source>, kShards> transports;
  tcp::Counters client_counters;
  tcp::Stack client{make_stack_config("192.0.2.1", "", 24, ""), *this, *this, client_counters};
  tcp::Time now = 1s;
  std::function<bool()> loses = [] { return false; };
  unsigned arrival_queue = 0;
  unsigned owner = 0;
  StreamId stream = 0;
  std::string received;
  std::size_t longest_chain = 0;

 private:
  void take_from_device() {
    for (unsigned queue = 0; queue < kShards; ++queue) {
      for (void* taken = nullptr; rte_ring_dequeue(rings_[kShards + queue], &taken) == 0;) {
        auto* packet = static_cast<rte_mbuf*>(taken);
        std::string bytes;
        for (const rte_mbuf* part = packet; part != nullptr; part = part->next) {
          bytes.append(rte_pktmbuf_mtod(part, const char*), part->data_len);
        }
        const bool offloaded = (packet->ol_flags & RTE_MBUF_F_TX_TCP_CKSUM) != 0;
        if (offloaded) complete_offloads(*packet, bytes);
        client.receive(bytes, now, offloaded);
        rte_pktmbuf_free(packet);
      }
    }
  }

  // Checks the request against DPDK's own rules. The client takes the packet uncut.
  void complete_offloads(rte_mbuf& packet, std::string& bytes) {
    rte_mbuf_sanity_check(&packet, 1);
    longest_chain = std::max<std::size_t>(longest_chain, packet.nb_segs);
    rte_ipv4_hdr ip;
    rte_tcp_hdr header;
    std::memcpy(&ip, &bytes[packet.l2_len], sizeof ip);
    std::memcpy(&header, &bytes[packet.l2_len + packet.l3_len], sizeof header);
    EXPECT_EQ(rte_validate_tx_offload(&packet), 0);
    EXPECT_EQ(packet.l4_len + 0U, (header.data_off >> 4U) * 4U);
    EXPECT_EQ(header.cksum + 0, rte_ipv4_phdr_cksum(&ip, packet.ol_flags));
    EXPECT_EQ((packet.ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0, bytes.size() > RTE_ETHER_HDR_LEN + 1500);
    if ((packet.ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0) {
      EXPECT_EQ(packet.l3_len + packet.l4_len + packet.tso_segsz, 1500);
      ip.hdr_checksum = rte_ipv4_cksum(&ip);
      std::memcpy(&bytes[packet.l2_len], &ip, sizeof ip);
    }
  }

  const tcp::Config server_ = make_stack_config("192.0.2.2", "", 24, "");
  // The port's receive rings, then its transmit rings.
  std::array<rte_ring*, std::size_t{2} * kShards> rings_{};
  unsigned buffers_ = 0;
};

std::string numbered(std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += std::to_string(text.size()) + ' ';
  return text.substr(0, bytes);
}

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
