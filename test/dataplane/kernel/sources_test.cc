// The kernel's sources, alone and in a set.
#include <thread>

#include "dataplane/transport/running_time.h"
#include "dataplane/transport/source_set.h"
#include "test/dataplane/kernel/loopback.h"

namespace mx::dataplane::testing {
namespace {

class Sources : public Loopback {
 protected:
  void start_set() {
    std::vector<std::unique_ptr<Source>> sources;
    sources.push_back(make_source());
    sources.push_back(make_source("epoll"));
    sources.push_back(make_source());
    start(combine(std::move(sources)));
  }
};
INSTANTIATE_TEST_SUITE_P(Each, Sources, ::testing::Values("io_uring", "epoll"));

TEST_P(Sources, AConnectedStreamCarriesBytesAndItsEnd) {
  Source& source = start(make_source());
  const StreamId outgoing = source.connect(addresses[0]);
  poll_until([&] { return seen.size() == 2; }, 1h);
  const StreamId incoming = 1 - outgoing;
  EXPECT_EQ(seen[outgoing].opened, Listener::kNone);
  EXPECT_EQ(seen[incoming].opened, Listener::kPlain);
  for (const StreamId from : {outgoing, incoming}) {
    std::string text = "from " + std::to_string(from);
    iovec part{text.data(), text.size()};
    Send send{.stream = from, .parts = {&part, 1}, .bytes = text.size()};
    source.send({&send, 1});
    source.shutdown_output(from);
    poll_until([&] { return seen[1 - from].failed == false; }, 1h);
    EXPECT_EQ(seen[1 - from].data, text);
  }
}

TEST_P(Sources, ARefusedConnectionFailsWithoutOpening) {
  Source& source = start(make_source());
  const Descriptor bound = listen_on("127.0.0.1", 0);
  const proto::SocketAddress address = local_address(bound.get());
  const Descriptor keeps_the_port = connect_to(address);
  const Descriptor accepted(accept(bound.get(), nullptr, nullptr));
  shutdown(bound.get(), SHUT_RD);  // ends the listening
  const StreamId abandoned = source.connect(address);
  const StreamId stream = source.connect(address);
  source.close(abandoned);
  poll_until([&] { return seen[stream].failed == true; }, 1h);
  EXPECT_FALSE(seen[stream].opened);
  EXPECT_FALSE(seen.contains(abandoned));
}

// The fixture checks the "once".
TEST_P(Sources, InputComesOnceAPollInOrderAndBeforeTheEnd) {
  start(make_source());
  const std::string text = numbered(1'500'000);
  std::array peers{join(), join()};
  std::array<std::string_view, 2> unsent{text, text};
  poll_until([&] {
    for (std::size_t index = 0; index < peers.size(); ++index) {
      peers[index].write(unsent[index]);
      if (unsent[index].empty()) shutdown(peers[index].socket.get(), SHUT_WR);
    }
    return seen[peers[0].stream].failed == false && seen[peers[1].stream].failed == false;
  });
  for (const Peer& peer : peers) {
    EXPECT_TRUE(seen[peer.stream].data == text);
    EXPECT_GT(seen[peer.stream].largest_read_bytes, 32U * 1024);
  }
}

TEST_P(Sources, AReadLimitHoldsFromWithinThePollThatSetIt) {
  start_set();
  const std::string text = numbered(50'000);
  std::vector<Peer> peers;
  for (std::size_t index = 0; index < 6; ++index) peers.push_back(join(index % 3));
  for (const Peer& peer : peers) {
    std::string_view unsent = text;
    peer.write(unsent);
    ASSERT_TRUE(unsent.empty());
  }
  after_data = [&] { transport->limit_reads(1000); };
  int over_the_limit = 0;
  for (const Peer& peer : peers) {
    poll_until([&] { return seen[peer.stream].data == text; });
    over_the_limit += seen[peer.stream].largest_read_bytes > 1000 ? 1 : 0;
  }
  EXPECT_EQ(over_the_limit, 1);
}

TEST_P(Sources, ASetKeepsItsSourcesStreamsApart) {
  start_set();
  std::array peers{join(2), join(0), join(1), join(2)};
  ASSERT_EQ(seen.size(), peers.size());
  std::array<std::string, 4> texts{"a", "bb", "ccc", "dddd"};
  std::array<iovec, 4> parts;
  std::array<Send, 4> sends;
  for (std::size_t index = 0; index < peers.size(); ++index) {
    parts[index] = {texts[index].data(), texts[index].size()};
    sends[index] = {.stream = peers[index].stream, .parts = {&parts[index], 1}, .bytes = texts[index].size()};
  }
  transport->send(sends);
  for (std::size_t index = 0; index < peers.size(); ++index) {
    EXPECT_EQ(sends[index].taken, texts[index].size());
    poll_until([&] { return peers[index].read() == texts[index]; });
  }
  peers[2].socket = {};
  poll_until([&] { return seen[peers[2].stream].failed.has_value(); });
  for (const Peer& peer : peers) EXPECT_EQ(transport->is_dead(peer.stream), !peer.socket);
}

TEST_P(Sources, ASleepingSetIsWokenByEachSourceAndByWake) {
  start_set();
  const std::array peers{join(0), join(1), join(2)};
  for (std::size_t round = 0; round < 120; ++round) {
    const std::size_t which = round % 4;
    std::atomic<bool> woken = false;
    const std::jthread other([&] {
      std::this_thread::sleep_for(round * 5us);
      std::string_view byte = "x";
      if (which < peers.size()) return peers[which].write(byte);
      woken = true;
      transport->wake();
    });
    poll_until([&] { return which < peers.size() ? seen[peers[which].stream].data.size() > round / 4 : woken.load(); },
               70s);
  }
}

TEST_P(Sources, AnIdleSetSleeps) {
  start_set();
  const Peer peer = join();
  transport->wake();
  int sleeps = 0;
  for (const Instant end = std::chrono::steady_clock::now() + 50ms; std::chrono::steady_clock::now() < end; ++sleeps) {
    if (!poll()) transport->wait(25ms);
  }
  EXPECT_LT(sleeps, 12);
}

TEST(RunningTime, CountsSleepsAndTurnsButNotPauses) {
  RunningTime time;
  Instant now{1h};
  EXPECT_EQ(time.advance(now), 0s);
  EXPECT_EQ(time.advance(now += 30ms), 30ms);
  time.will_sleep(5s);
  EXPECT_EQ(time.advance(now += 5s), 5030ms);
  EXPECT_EQ(time.advance(now += 1h), 5130ms);
  time.will_sleep(1s);
  EXPECT_EQ(time.advance(now += 1h), 6230ms);
}

}  // namespace
}  // namespace mx::dataplane::testing
