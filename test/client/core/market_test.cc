// `latest` and `retain` from end to end: slow programs, and late joiners on several brokers.
#include <malloc.h>

#include <map>

#include "test/client/core/support.h"

namespace core_test {
namespace {

constexpr std::uint32_t kPrice = 311;
constexpr std::uint32_t kPosition = 312;

const std::string kMarketRules = kRules + R"(
  type { type: 311 name: "PRICE" to { peer: "LISTENER" whom: ALL latest: true } }
  type { type: 312 name: "POSITION" retain: true to { peer: "LISTENER" whom: ALL } }
)";

using Values = std::map<std::string, std::string>;

// What a program makes of its messages.
struct Board {
  explicit Board(Peer& peer) {
    peer.on_event = [this](const Event& event) {
      if (event.kind == Event::SNAPSHOT_COMPLETE) at_ends.push_back(values);
      if (event.kind != Event::MESSAGE) return;
      ++(event.message.retained ? retained : live);
      EXPECT_EQ(event.message.to_message().retained(), event.message.retained);
      const std::string key(event.message.key.value());
      event.message.payload.empty() ? void(values.erase(key)) : void(values[key] = event.message.payload);
    };
  }

  Values values;
  std::vector<Values> at_ends;
  std::size_t retained = 0;
  std::size_t live = 0;
};

Values publish(Site& site, Peer& producer, const std::string& payload, std::size_t keys = 100) {
  Values values;
  for (const std::string& key : numbered(keys)) producer->send_span(kPosition, values[key] = payload, key);
  site.advance(10ms);
  return values;
}

class SlowProgram : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(OverTcpAndRings, SlowProgram, testing::Bool());

TEST_P(SlowProgram, WorksOnFreshQuotesAndEndsOnTheLastWhileAFastOneGetsAll) {
  Site site(kMarketRules, 1, 1, GetParam());
  Peer& fast = site.join(kListener);
  Peer& slow = site.join(kListener);
  Peer& feed = site.join(kClient);
  slow.time_a_message = 200us;
  slow.events_a_poll = 1024;
  std::map<std::string, int> last;
  std::map<std::string, int> shown;
  std::vector<mx::rig::Duration> ages;
  const auto start = site.now();
  slow.on_event = [&](const Event& event) {
    if (event.kind != Event::MESSAGE || event.message.type != kPrice) return;
    const std::string key(*event.message.key);
    const int number = std::stoi(std::string(event.message.payload));
    EXPECT_LT(std::exchange(last[key], number), number);
    ++shown[key];
    ages.push_back(site.now() - start - number * 5us);
  };

  constexpr int kQuotes = 60'000;
  std::map<std::string, int> sent;
  for (int number = 1; number <= kQuotes; ++number) {
    const std::string key = number % 2 == 0 ? "busy" : std::to_string(number / 2 % 99);
    feed->send_span(kPrice, std::to_string(sent[key] = number), key);
    if (number % 1000 == 0) feed->send_span(kFill, std::string("fill"), key);
    if (number % 200 == 0) site.advance(1ms);
  }
  site.advance(100ms);

  EXPECT_EQ(last, sent);
  EXPECT_LT(std::ranges::max(ages), 60ms);
  EXPECT_GE(shown["busy"], 10);
  EXPECT_EQ(std::ranges::count(slow.payloads(), "fill"), kQuotes / 1000);
  EXPECT_EQ(ages.size() + slow->superseded() + site.broker(0).drops(mx::rig::DropReason::kSuperseded),
            std::size_t{kQuotes});
  EXPECT_THAT(losses_of(slow), IsEmpty());
  EXPECT_THAT(fast.payloads(), SizeIs(kQuotes + kQuotes / 1000));
}

TEST(LargeSockets, HoldNoStaleQuotesForAProgramThatIsOnlyALittleTooSlow) {
  Site site(kMarketRules);
  site.bytes_towards_a_client = 8 << 20;
  Peer& slow = site.join(kListener);
  Peer& feed = site.join(kClient);
  slow.time_a_message = 8us;
  slow.events_a_poll = 1024;
  const auto start = site.now();
  std::int64_t oldest_ms = 0;
  slow.on_event = [&](const Event& event) {
    if (event.kind != Event::MESSAGE) return;
    oldest_ms = std::max(oldest_ms, (site.now() - start) / 1ms - std::stoi(std::string(event.message.payload)));
  };
  for (int millisecond = 0; millisecond < 300; ++millisecond, site.advance(1ms)) {
    const std::string payload = std::to_string(millisecond) + std::string(100, ' ');
    for (const std::string& key : numbered(200)) feed->send_span(kPrice, payload, key);
  }
  site.advance(1s);
  EXPECT_GT(oldest_ms, 0);
  EXPECT_LT(oldest_ms, 60);
}

TEST(BrokerWithoutLatest, HasNothingLeftOutWhateverAnotherSaysOrSaid) {
  for (const std::size_t brokers : {1, 2}) {
    Site site(kMarketRules, brokers);
    Peer& slow = site.join(kListener);
    slow.time_a_message = 200us;
    site.set_rules(kRules + R"(type { type: 311 name: "PRICE" to { peer: "LISTENER" whom: ALL } })");
    site.kill(0);
    site.start(0);
    site.advance(5s);
    Peer& feed = site.add(kClient);
    feed->connect("127.0.0.1", Site::port_of(0));
    site.advance(5s);
    for (int burst = 0; burst < 20; ++burst, site.advance(10ms)) {
      for (const std::string& payload : numbered(100)) feed->send_span(kPrice, payload, "key");
    }
    site.advance(1s);
    EXPECT_EQ(slow.payloads().size(), 2000U) << brokers;
  }
}

TEST(FastProgram, ThatStandsStillOnceLosesNothing) {
  Site site(kMarketRules);
  Peer& fast = site.join(kListener);
  Peer& feed = site.join(kClient);
  fast.time_a_message = 1us;
  fast.events_a_poll = 8;
  for (int burst = 0; burst < 20; ++burst) {
    for (const std::string& payload : numbered(500)) feed->send_span(kPrice, payload, "key");
    site.advance(100us);
    if (burst == 10) fast.freeze(200ms);
    site.advance(burst == 10 ? 210ms : 1ms);
  }
  EXPECT_THAT(fast.payloads(), SizeIs(10'000));
}

TEST(LateJoiner, TellsRetainedFromLiveAndHearsWhenEachSnapshotIsComplete) {
  Site site(kMarketRules, 2, 2);
  Peer& producer = site.join(kClient);
  const Values old = publish(site, producer, "old", 3000);
  Peer& joiner = site.add(kListener);
  Board board(joiner);
  EXPECT_FALSE(joiner->snapshot_complete());
  for (const std::size_t broker : {0, 1}) joiner->connect("127.0.0.1", Site::port_of(broker));
  site.advance(10ms);
  EXPECT_TRUE(joiner->snapshot_complete());
  EXPECT_THAT(board.at_ends, ElementsAre(old));
  publish(site, producer, "new", 10);
  EXPECT_EQ(board.retained, 3000U);
  EXPECT_EQ(board.live, 10U);

  joiner->set_key_filters({{kPosition, {"1"}}});
  site.advance(10ms);
  board.values.clear();
  joiner->set_key_filters({{kPosition, {"1|2"}}});
  EXPECT_FALSE(joiner->snapshot_complete());
  site.advance(10ms);
  EXPECT_EQ(board.at_ends.back(), (Values{{"2", "new"}}));
}

TEST(LateJoiner, RemembersAKeyInUnderSixtyBytes) {
  constexpr std::size_t kKeys = 130'000;
  const auto allocated = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  if (allocated() == 0) GTEST_SKIP() << "a sanitizer has replaced the allocator";
  Site site(kMarketRules);
  publish(site, site.join(kClient), "value", kKeys);
  const std::size_t before = allocated();
  Peer& joiner = site.join(kListener);
  ASSERT_TRUE(site.advance_until([&] { return joiner->snapshot_complete(); }, 5s));
  ASSERT_THAT(joiner.payloads(), SizeIs(kKeys));
  joiner.records = std::vector<Peer::Record>();
  EXPECT_LT((allocated() - before) / kKeys, 60U);
}

TEST(Reconnect, BringsTheClearingOfAKeyThatTheProgramHas) {
  Site site(kMarketRules);
  Peer& producer = site.join(kClient);
  Peer& consumer = site.join(kListener);
  const Board board(consumer);
  publish(site, producer, "old", 2);
  consumer.cut_links();
  consumer.freeze(100ms);
  publish(site, producer, "", 1);
  site.advance(5s);
  EXPECT_THAT(board.at_ends, ElementsAre(SizeIs(1)));
}

// The parameter is the broker whose snapshot comes first.
class MovedKeys : public testing::TestWithParam<std::size_t> {
 protected:
  Values join_late() {
    Peer& joiner = site.add(kListener);
    const Board board(joiner);
    for (const std::size_t broker : {GetParam(), 1 - GetParam()}) {
      joiner->connect("127.0.0.1", Site::port_of(broker));
      site.advance(10ms);
    }
    EXPECT_THAT(losses_of(joiner), IsEmpty());
    joiner.on_event = nullptr;
    return board.values;
  }

  Site site{kMarketRules, 2};
};
INSTANTIATE_TEST_SUITE_P(EitherBrokerFirst, MovedKeys, testing::Values(0, 1));

TEST_P(MovedKeys, ALateJoinerEndsOnTheNewestValues) {
  Peer& producer = site.join(kClient);
  publish(site, producer, "old");
  producer->disconnect("127.0.0.1", Site::port_of(0));
  const Values newest = publish(site, producer, "new");
  EXPECT_EQ(join_late(), newest);
}

TEST_P(MovedKeys, AProducerThatRestartsDealsItsKeysAnotherWay) {
  publish(site, site.join(kClient), "old");
  const Values newest = publish(site, site.join(kClient), "new");
  EXPECT_EQ(join_late(), newest);
}

TEST_P(MovedKeys, AKeyThatWasClearedOnAnotherBrokerStaysCleared) {
  publish(site, site.join(kClient), "old");
  publish(site, site.join(kClient), "");
  EXPECT_THAT(join_late(), IsEmpty());
}

TEST_P(MovedKeys, SoDoesOneThatAProducerWithOneBrokerCleared) {
  publish(site, site.join(kClient), "old");
  Peer& producer = site.add(kClient);
  producer->connect("127.0.0.1", Site::port_of(0));
  site.advance(10ms);
  publish(site, producer, "");
  EXPECT_THAT(join_late(), IsEmpty());
}

TEST_P(MovedKeys, ABrokerThatThawsStoresOldValuesLate) {
  Peer& producer = site.join(kClient);
  site.set_frozen(0, true);
  publish(site, producer, "old");
  site.advance(2s);
  const Values newest = publish(site, producer, "new");
  site.set_frozen(0, false);
  site.advance(100ms);
  EXPECT_EQ(join_late(), newest);
}

TEST_P(MovedKeys, AReconnectDoesNotBringOldValuesBack) {
  publish(site, site.join(kClient), "old");
  Peer& consumer = site.join(kListener);
  const Board board(consumer);
  const Values newest = publish(site, site.join(kClient), "new");
  consumer.cut_link_to(GetParam());
  site.advance(5s);
  EXPECT_GT(board.retained, 0U);
  EXPECT_THAT(board.at_ends, ElementsAre(newest));
}

}  // namespace
}  // namespace core_test
