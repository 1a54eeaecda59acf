// A client that was given a name, as brokers come and go behind it.
#include <map>

#include "test/client/core/support.h"

namespace core_test {
namespace {

class Followed : public ::testing::Test {
 protected:
  using Answer = std::vector<std::string>;

  Followed() {
    site.kill(2);
    site.advance(61s);
  }

  // `answer` is what this peer's name server says, whenever it is asked.
  Peer& follow(std::uint32_t type, const Answer& answer, const std::string& host = kName) {
    Peer& peer = site.add(type, {.resolver = [&answer](const std::string& name) {
                            EXPECT_EQ(name, "mxd.test");
                            return answer;
                          }});
    handle = peer->connect(host, Site::kSharedPort);
    site.settle();
    return peer;
  }

  void send_for(Peer& producer, std::chrono::seconds time) {
    for (const auto end = site.now() + time; site.now() < end; site.advance(100ms)) {
      for (const std::string& key : numbered(20)) {
        sent[key].push_back(key + ' ' + std::to_string(sent[key].size()));
        producer->send_span(kQuote, sent[key].back(), key);
      }
    }
  }

  void expect_all_in_order(const Peer& consumer) const {
    std::map<std::string, Answer> came;
    for (const std::string& payload : consumer.payloads())
      came[payload.substr(0, payload.find(' '))].push_back(payload);
    EXPECT_TRUE(came == sent);
    EXPECT_THAT(losses_of(consumer), IsEmpty());
  }

  std::uint64_t events_through(std::size_t broker, Peer& producer) {
    const std::uint64_t before = received_by(site, broker);
    send_for(producer, 5s);
    return (received_by(site, broker) - before) / 50 * 50;  // without the few questions for its clock
  }

  static inline const std::string kName = "dns+mxd.test";
  Answer early{Site::host_of(0), Site::host_of(1)};
  Answer late = early;
  Site site{kRules, 3};
  ConnectionWrapper handle;
  std::map<std::string, Answer> sent;
};

TEST_F(Followed, NothingIsLostOrReorderedThoughTheConsumerLearnsOfEachChangeHalfAMinuteLate) {
  Peer& consumer = follow(kListener, late);
  Peer& producer = follow(kClient, early);
  EXPECT_TRUE(handle.connected());
  EXPECT_GT(events_through(0, producer), 0U);
  EXPECT_GT(events_through(1, producer), 0U);

  site.start(2);
  early.push_back(Site::host_of(2));
  send_for(producer, 30s);
  EXPECT_EQ(producer->connections_count(), 3U);
  late = early;
  send_for(producer, 15s);
  EXPECT_GT(events_through(2, producer), 0U);

  early.erase(early.begin());
  site.stop(0);
  send_for(producer, 30s);
  late = early;
  send_for(producer, 5s);
  for (Peer* peer : {&producer, &consumer}) {
    EXPECT_EQ((*peer)->connections_count(), 2U);
    EXPECT_THAT((*peer)->connection_error(Site::host_of(0), Site::kSharedPort), HasSubstr("not given"));
  }
  expect_all_in_order(consumer);
}

TEST_F(Followed, ANewClientKeepsOffABrokerThatOthersMayNotKnowYet) {
  Peer& consumer = follow(kListener, late);
  site.start(2);
  site.advance(10s);
  early.push_back(Site::host_of(2));
  send_for(follow(kClient, early), 20s);
  expect_all_in_order(consumer);
}

TEST_F(Followed, ABrokerThatIsOutOfTheNameIsStillReadAndGetsNothingNew) {
  Peer& consumer = follow(kListener, late);
  Peer& producer = follow(kClient, early);
  send_for(producer, 1s);
  late.pop_back();
  send_for(producer, 10s);
  early = late;
  send_for(producer, 3s);
  EXPECT_EQ(events_through(1, producer), 0U);
  expect_all_in_order(consumer);
}

TEST_F(Followed, ANameThatDoesNotResolveIsAskedAgainAndCostsNoBroker) {
  Answer answer;
  Peer& consumer = follow(kListener, late);
  Peer& producer = follow(kClient, answer);
  EXPECT_FALSE(handle);
  EXPECT_THAT(producer->connection_error(kName, Site::kSharedPort), HasSubstr("does not resolve"));
  send_for(producer, 1s);
  answer = early;
  send_for(producer, 3s);
  answer.clear();
  send_for(producer, 5s);
  EXPECT_EQ(producer->connections_count(), 2U);
  EXPECT_EQ(producer->connection_error(kName, Site::kSharedPort), "");
  expect_all_in_order(consumer);
}

TEST_F(Followed, TheGapOfABrokerThatDiedEndsWhenItIsOutOfTheName) {
  const Peer& consumer = follow(kListener, late);
  site.kill(1);
  site.advance(5s);
  ASSERT_THAT(losses_of(consumer), ElementsAre(::testing::Property(&LossNotice::has_until_us, false)));
  late.pop_back();
  site.advance(3s);
  ASSERT_THAT(losses_of(consumer), SizeIs(2));
  EXPECT_TRUE(losses_of(consumer).back().has_until_us());
}

TEST_F(Followed, ABrokerWithBothFamiliesGetsOneConnectionAndDisconnectEndsAll) {
  early.insert(early.begin(), "fd00::1");
  Peer& peer = follow(kClient, early);
  EXPECT_THAT(peer->connection_error("fd00::1", Site::kSharedPort), HasSubstr("not given"));
  EXPECT_EQ(peer->connections_count(), 2U);
  EXPECT_TRUE(peer->disconnect(kName, Site::kSharedPort));
  site.advance(5s);
  EXPECT_EQ(peer->connections_count(), 0U);
  EXPECT_FALSE(handle);
}

class PlainName : public Followed {
 protected:
  Peer& connect(std::uint32_t type, const Answer& answer) { return follow(type, answer, kPlain); }

  static inline const std::string kPlain = "mxd.test";
};

TEST_F(PlainName, AConsumerGetsWhatGoesThroughAnyOfItsBrokers) {
  std::ranges::reverse(late);
  Peer& consumer = connect(kListener, late);
  send_for(connect(kClient, early), 1s);
  expect_all_in_order(consumer);
  EXPECT_EQ(handle.target().first, kPlain);
  EXPECT_TRUE(consumer->disconnect(kPlain, Site::kSharedPort));
  site.advance(5s);
  EXPECT_EQ(consumer->connections_count(), 0U);
}

TEST_F(PlainName, AProducerKeepsToTheFirstAddressAsAConsumerOnAnotherLibraryDoes) {
  Peer& consumer = site.add(kListener);
  consumer->connect(Site::host_of(0), Site::kSharedPort);
  send_for(connect(kClient, early), 5s);
  expect_all_in_order(consumer);
}

TEST_F(PlainName, ItsBrokersRestartInTurnAndNothingIsLost) {
  Peer &consumer = connect(kListener, early), &producer = connect(kClient, early);
  for (const std::size_t broker : {0, 1, 0}) {
    send_for(producer, 1s);
    site.stop(broker);
    send_for(producer, 6s);
    EXPECT_EQ(producer->connection_error(kPlain, Site::kSharedPort), "");
    EXPECT_TRUE(producer->connect(kPlain, Site::kSharedPort).connected());
    site.start(broker);
    send_for(producer, 7s);
    EXPECT_EQ(consumer->connections_count(), 2U);
  }
  expect_all_in_order(consumer);
}

TEST_F(PlainName, ABrokerThatHasMovedIsFoundAndItsOldAddressIsLeftAlone) {
  Peer& consumer = connect(kListener, early);
  site.kill(1);
  site.start(2);
  early.back() = Site::host_of(2);
  site.advance(5s);
  site.start(1);
  site.advance(5s);
  EXPECT_EQ(consumer->connections_count(), 2U);
  EXPECT_EQ(consumer->connection_error(Site::host_of(2), Site::kSharedPort), "");
  ASSERT_THAT(losses_of(consumer), SizeIs(2));
  EXPECT_TRUE(losses_of(consumer).back().has_until_us());
}

// A broker drops a connection when its peer makes another.
TEST_F(PlainName, ABrokerWithSeveralAddressesKeepsItsOneConnection) {
  early.insert(early.end(), {"10.0.1.1", "10.0.1.2"});
  Peer& consumer = connect(kListener, early);
  send_for(connect(kClient, late), 5s);
  expect_all_in_order(consumer);
  EXPECT_THAT(consumer.all(Event::CONNECTED), SizeIs(2));
  site.kill(0);
  site.advance(10s);
  site.start(0);
  site.advance(10s);
  EXPECT_THAT(consumer.all(Event::DISCONNECTED), SizeIs(1));
  EXPECT_EQ(consumer->connections_count(), 2U);
}

TEST_F(PlainName, AProbeHoldsUpNoAcknowledgement) {
  site.set_frozen(1, true);
  Peer& consumer = connect(kListener, early);
  consumer->set_key_filters({{kQuote, {"a"}}}, 7);
  site.advance(100ms);
  site.set_frozen(1, false);
  site.advance(1s);
  EXPECT_EQ(consumer->connections_count(), 2U);
  EXPECT_THAT(consumer.ends_of(7), ElementsAre(Event::ACKNOWLEDGED));
}

// The name and `other` lead to broker 0.
class TwoNames : public PlainName {
 protected:
  TwoNames() { producer->connect(Site::host_of(0), Site::kSharedPort); }

  Peer& connect_both(const std::string& other, bool is_legacy = false) {
    ClientOptions options{.resolver = [this](const std::string&) { return ++look_ups, named; }};
    options.legacy_checksum = is_legacy;
    Peer& peer = site.add(kListener, options);
    handle = peer->connect(kPlain, Site::kSharedPort);
    second = peer->connect(other, Site::kSharedPort);
    site.settle();
    return peer;
  }

  void expect_one_steady_connection(Peer& consumer) {
    consumer.records.clear();
    sent.clear();
    look_ups = 0;
    send_for(producer, 10s);
    expect_all_in_order(consumer);
    EXPECT_THAT(consumer.all(Event::DISCONNECTED), IsEmpty());
    EXPECT_EQ(consumer->connections_count(), 1U);
    EXPECT_EQ(look_ups, 0);
  }

  Answer named{Site::host_of(0)};
  int look_ups = 0;
  ConnectionWrapper second;
  Peer& producer = site.add(kClient);
};

TEST_F(TwoNames, OfOneAddressNeverCostAConnection) {
  named.emplace_back("fd00::1");
  Peer& consumer = connect_both(Site::host_of(0));
  EXPECT_TRUE(handle.connected());
  EXPECT_TRUE(second.connected());
  send_for(producer, 10s);
  expect_all_in_order(consumer);
  EXPECT_THAT(consumer.all(Event::CONNECTED), SizeIs(1));
  for (const std::string& host : {kPlain, Site::host_of(0)}) {
    EXPECT_EQ(consumer->connection_error(host, Site::kSharedPort), "");
    EXPECT_TRUE(consumer->connect(host, Site::kSharedPort).connected());
  }
  named.pop_back();  // the rig has no IPv6 to fall back on
  site.kill(0);
  site.settle();
  EXPECT_FALSE(handle);
  EXPECT_FALSE(second);
}

TEST_F(TwoNames, OfTwoAddressesSettleOnOneAndKeepToThatAfterARestart) {
  Peer& consumer = connect_both("10.0.1.1");
  site.advance(1s);
  const std::vector<LossNotice> losses = losses_of(consumer);
  EXPECT_TRUE(losses.empty() || losses.back().has_until_us());
  expect_one_steady_connection(consumer);
  site.kill(0);
  site.advance(1s);
  site.start(0);
  site.advance(10s);
  EXPECT_THAT(consumer.all(Event::CONNECTED), SizeIs(1));
  expect_one_steady_connection(consumer);
}

TEST_F(TwoNames, SettleWithoutAProbeInTheLegacyDialect) {
  Peer& consumer = connect_both(Site::host_of(0), true);
  site.advance(1s);
  expect_one_steady_connection(consumer);
}

TEST_F(TwoNames, EitherStandsInWhenTheOtherIsDisconnected) {
  for (const std::string& host : {kPlain, Site::host_of(0)}) {
    Peer& consumer = connect_both(Site::host_of(0));
    site.advance(5s);
    EXPECT_TRUE(consumer->disconnect(host, Site::kSharedPort));
    site.advance(1s);
    expect_one_steady_connection(consumer);
  }
}

TEST_F(TwoNames, AreTwoBrokersOnceTheyLeadApart) {
  Peer& consumer = connect_both(Site::host_of(0));
  site.advance(5s);
  named = {Site::host_of(1)};
  site.kill(0);
  site.start(0);
  site.advance(5s);
  EXPECT_EQ(consumer->connections_count(), 2U);
}

}  // namespace
}  // namespace core_test
