// Timeouts, failover, confirmations and leaving, against real shards on a fake clock.
#include "test/client/core/support.h"

namespace core_test {
namespace {

TEST(Timing, EachMessageOfARunIsReportedAtItsTimeoutAndNotBefore) {
  Site site(kRules);
  Peer& producer = site.add(kClient);
  std::vector<std::uint64_t> ids = send_each(producer, kEvent, numbered(500));
  producer->set_delivery(kRecord, Delivery{.batch = true, .max_delay = 1});
  for (const std::uint64_t id : send_each(producer, kRecord, numbered(500))) ids.push_back(id);
  site.advance(9999ms);
  EXPECT_THAT(producer.all(Event::DROPPED), IsEmpty());
  site.advance(2ms);
  std::vector<std::uint64_t> reported;
  for (const Peer::Record& drop : producer.all(Event::DROPPED)) reported.push_back(drop.id);
  EXPECT_EQ(reported, ids);
  EXPECT_THAT(producer.all(Event::DROPPED), Each(has_reason(DropReason::NO_CONNECTION)));
}

TEST(Timing, AQueryHasItsTimeoutForEachStageAndGoesOutTwice) {
  Site site(kRules);
  Peer &client = site.join(kClient), &mute = site.join(kBackend);
  mute->set_answers_searches(true);
  client->query({.type = kRequest}, {.timeout = 2, .token = 1});
  site.advance(1999ms);
  EXPECT_THAT(mute.payloads(), SizeIs(1));
  site.advance(2s);
  EXPECT_THAT(mute.payloads(), SizeIs(2));
  EXPECT_THAT(client.ends_of(1), IsEmpty());
  site.advance(1ms);
  EXPECT_THAT(client.ends_of(1), ElementsAre(Event::TIMED_OUT));
}

TEST(Timing, ASilentBrokerIsGivenUpAfterNinetySecondsAndAnIdleOneNever) {
  Site site(kRules, 2);
  Peer& client = site.join(kClient);
  site.set_frozen(0, true);
  site.advance(89s);
  EXPECT_EQ(client->connections_count(), 2U);
  site.advance(5s);
  EXPECT_EQ(client->connections_count(), 1U);
  EXPECT_THAT(client->connection_error("127.0.0.1", Site::port_of(0)), HasSubstr("silent"));
}

TEST(Timing, AnyFailureBeforeTheWelcomeMovesOnToTheNextAddress) {
  Site site(kRules);
  site.closing_hosts = {"127.0.0.2"};
  Peer& client = site.add(kClient, {.resolver = [](const std::string&) {
                            return std::vector<std::string>{"127.0.0.2", "127.0.0.1"};
                          }});
  const ConnectionWrapper attempt = client->connect("broker.test", Site::port_of(0));
  site.settle();
  EXPECT_TRUE(attempt.connected());
}

TEST(Timing, AnAddressThatAcceptsAndSaysNothingHasOnlyItsAttemptsTime) {
  Site site(kRules);
  site.set_frozen(0, true);
  Peer& client =
      site.add(kClient, {.resolver = [](const std::string&) { return std::vector<std::string>(2, "127.0.0.1"); }});
  client->connect("broker.test", Site::port_of(0));
  site.advance(4999ms);
  EXPECT_THAT(client.wires, SizeIs(1));
  site.advance(1ms);
  EXPECT_THAT(client.wires, SizeIs(2));
}

TEST(Failover, WhatADeadBrokersLinkHadNotTakenGoesOnInOrderFromAWholeFrame) {
  Site site(kRules, 2);
  Peer &producer = site.join(kClient), &consumer = site.join(kConsumer);
  const auto lane = std::make_shared<Lane>(producer->connect("127.0.0.1", Site::port_of(0)));
  site.set_frozen(0, true);
  const auto sent = numbered(5000, 101);
  send_each(producer, kEvent, sent, SendOptions{.lane = lane});
  site.settle();
  site.kill(0);
  site.settle();
  const auto came = consumer.payloads();
  constexpr std::size_t kFrameBytes = 134;
  EXPECT_EQ(sent.size() - came.size(), 2 * Site::kBufferBytes / kFrameBytes);  // those that the kernels had
  EXPECT_TRUE(std::equal(came.rbegin(), came.rend(), sent.rbegin()));
}

TEST(Failover, AQueryThroughAFrozenBrokerIsAnsweredThroughTheOtherAndLaterOnesAvoidIt) {
  Site site(kRules, 2);
  Peer& client = site.join(kClient);
  echoing(site.join(kBackend));
  site.set_frozen(0, true);
  for (const std::uint64_t token : {1, 2}) client->query({.type = kRequest}, {.timeout = 1, .token = token});
  site.advance(999ms);
  EXPECT_THAT(client.all(Event::REPLIED), SizeIs(1));
  site.advance(1ms);
  for (const std::uint64_t token : {3, 4}) client->query({.type = kRequest}, {.timeout = 1, .token = token});
  site.settle();
  EXPECT_THAT(client.all(Event::REPLIED), SizeIs(4));
}

TEST(Confirming, WhatIsLeftGoesAgainAfterRetryAfterUntilTheDeadline) {
  Site site(kRules);
  Peer &producer = site.join(kClient), &consumer = site.join(kConsumer);
  consumer.on_event = [&](const Event& event) {
    if (event.message.payload != "1") consumer->confirm(event.message);
  };
  producer->set_delivery(kRecord, Delivery{.batch = true, .confirm = true, .retry_after = 2, .timeout = 5});
  const auto ids = send_each(producer, kRecord, numbered(3));
  producer->flush(1, -1);
  site.advance(1999ms);
  EXPECT_THAT(consumer.payloads(), ElementsAre("0", "1", "2"));
  site.advance(3s);
  EXPECT_THAT(consumer.payloads(), ElementsAre("0", "1", "2", "1", "1"));
  EXPECT_THAT(producer.ends_of(1), IsEmpty());
  site.advance(1ms);
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::GIVEN_UP));
  ASSERT_THAT(producer.all(Event::DROPPED), ElementsAre(has_reason(DropReason::NOT_CONFIRMED)));
  EXPECT_EQ(producer.all(Event::DROPPED)[0].id, ids[1]);
}

TEST(Confirming, WhatWentThroughABrokerThatDiesGoesAgainAtOnce) {
  Site site(kRules, 2);
  Peer &producer = site.join(kClient), &consumer = confirming(site.join(kConsumer));
  producer->set_delivery(kRecord, Delivery{.confirm = true});
  site.set_frozen(0, true);
  for (const std::string& key : numbered(30)) producer->send_span(kRecord, key, key);
  producer->flush(1);
  site.settle();
  EXPECT_LT(consumer.payloads().size(), 30U);
  site.kill(0);
  site.settle();
  EXPECT_THAT(consumer.payloads(), SizeIs(30));
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::WRITTEN));
}

TEST(Leaving, ABrokerWaitsForAQueryThatIsUnderWayAndGetsNothingNew) {
  Site site(kRules, 2);
  Peer &client = site.join(kClient), &backend = site.join(kBackend), &consumer = site.join(kConsumer);
  RetainedView request;
  backend.on_event = [&](const Event& event) {
    if (event.kind == Event::MESSAGE) request = backend->retain(event.message);
  };
  const ConnectionWrapper leaving = client->connect("127.0.0.1", Site::port_of(0));
  client->query({.type = kRequest, .connection = &leaving}, {.token = 1});
  site.settle();
  site.stop(0);
  site.advance(2s);
  ASSERT_TRUE(leaving.connected());
  site.set_frozen(0, true);
  send_each(client, kEvent, numbered(10));
  site.settle();
  EXPECT_EQ(consumer.payloads(), numbered(10));
  site.set_frozen(0, false);
  backend->reply(*request, "late", kReply);
  EXPECT_TRUE(site.advance_until([&] { return !site.is_up(0); }, 400ms));
  EXPECT_THAT(client.ends_of(1), ElementsAre(Event::REPLIED));
}

TEST(Filters, ThoseInForceStayThroughARefusalAndAReconnectAndSoDoesALaterRouting) {
  Site site(kRules);
  Peer& consumer = site.join(kConsumer);
  consumer->set_key_filters({{kEvent, {"eu"}}}, 1);
  consumer->set_key_filters({{kEvent, {"*.eu"}}}, 2);
  consumer->set_routing(Routing(), 3);
  site.settle();
  EXPECT_THAT(consumer.ends_of(1), ElementsAre(Event::ACKNOWLEDGED));
  EXPECT_THAT(consumer.all(Event::REFUSED), ElementsAre(Field(&Peer::Record::text, HasSubstr("*.eu"))));
  EXPECT_THAT(consumer.ends_of(2), ElementsAre(Event::REFUSED));
  EXPECT_THAT(consumer.ends_of(3), ElementsAre(Event::ACKNOWLEDGED));
  consumer.cut_links();
  site.advance(1s);
  Peer& producer = site.join(kClient);
  for (const std::string_view key : {"us", "eu"}) producer->send(view_of(kEvent, key, key));
  site.settle();
  EXPECT_THAT(consumer.payloads(), ElementsAre("eu"));
}

TEST(Filters, BadOnesThatAreSetBeforeConnectingAreRefusedWithTheReasonAndTheClientGetsIn) {
  Site site(kRules, 2);
  Peer& consumer = site.add(kConsumer);
  consumer->set_key_filters({{kEvent, {"*.eu"}}});
  for (const std::size_t broker : {0, 1}) consumer->connect("127.0.0.1", Site::port_of(broker));
  Peer& producer = site.join(kClient);
  EXPECT_THAT(consumer.all(Event::REFUSED), ElementsAre(Field(&Peer::Record::text, HasSubstr("*.eu"))));
  send_each(producer, kEvent, numbered(4));
  site.settle();
  EXPECT_THAT(consumer.payloads(), SizeIs(4));
}

}  // namespace
}  // namespace core_test
