// Deadlines, repeats of a query, and what a consumer hears of its gaps, on fake clocks that are far apart.
#include "client/core/broker_clock.h"
#include "client/core/replies.h"
#include "test/client/core/support.h"

namespace core_test {
namespace {

using ::testing::AllOf;
using ::testing::Property;
using ::testing::UnorderedElementsAre;

std::vector<std::uint64_t> attempts_of(const Peer& client, Event::Kind end) {
  std::vector<std::uint64_t> counts;
  for (const Peer::Record& record : client.all(end)) counts.push_back(record.count);
  return counts;
}

TEST(Deadlines, ABrokerThatThawsRunsNoOrderAgain) {
  Site site(kRules, 2);
  Peer &client = site.join(kClient), &one = echoing(site.join(kBackend)), &other = echoing(site.join(kBackend));
  site.set_frozen(0, true);
  for (const std::string& order : numbered(200)) client->query(view_of(kRequest, order), {.timeout = 2, .token = 1});
  site.advance(2100ms);
  EXPECT_THAT(client.all(Event::REPLIED), SizeIs(200));
  site.set_frozen(0, false);
  site.advance(1s);
  EXPECT_EQ(one.payloads().size() + other.payloads().size(), 200U);
  EXPECT_EQ(std::ranges::count(attempts_of(client, Event::REPLIED), 2), 100);
}

TEST(Deadlines, ABackendThatThawsStartsOnlyOnWhatIsStillAwaited) {
  Site site(kRules);
  Peer &client = site.join(kClient), &backend = echoing(site.join(kBackend));
  backend.freeze(60s);
  client->query(view_of(kRequest, std::string("late")), {.timeout = 59.9, .token = 1, .at_most_once = true});
  client->query(view_of(kRequest, std::string("in time")), {.timeout = 60.01, .token = 2});
  client->query(view_of(kRequest, std::string("no deadline")), {.timeout = -1, .token = 3});
  site.advance(61s);
  EXPECT_THAT(backend.payloads(), ElementsAre("in time", "no deadline"));
}

TEST(Deadlines, ARequestThatWaitedForAConnectionGetsThatBrokersTime) {
  Site site(kRules, 2);
  Peer &client = site.add(kClient), &backend = site.join(kBackend);
  std::optional<mx::rig::Duration> left;
  backend.on_event = [&](const Event& event) {
    if (event.kind == Event::MESSAGE) left = event.message.deadline - backend.now();
  };
  client->query({.type = kRequest}, {.timeout = 3});
  site.advance(1s);
  client->connect("127.0.0.1", Site::port_of(1));
  site.settle();
  EXPECT_GE(left, 2s);
  EXPECT_LE(left, 2s + 1ms);
}

TEST(Deadlines, AnErrorInTheClocksEstimateOnlyMakesThemLater) {
  const core::Time start(1h);
  core::BrokerClock asker, backend;  // the broker's clock shows 7 s at the start
  asker.add_reading(start, start + 20s, 7'000'000);
  backend.add_reading(start - 30s, start, 7'000'000);
  const auto deadline = [&](core::Time now) { return backend.from_broker(asker.to_broker(now + 1s, now), now) - now; };
  EXPECT_GE(deadline(start + 20s), 1s);
  for (core::BrokerClock* clock : {&asker, &backend}) clock->add_reading(start + 21s, start + 21002ms, 28'001'000);
  EXPECT_GE(deadline(start + 22s), 1s);
  EXPECT_LE(deadline(start + 22s), 1003ms);
  asker.add_reading(start + 23s, start + 23s, 99'000'000);  // its host was suspended
  EXPECT_NEAR(asker.to_broker(start + 24s, start + 23s), 100'000'000, 2);
}

TEST(Repeats, BothAttemptsHaveOneId) {
  Site site(kRules);
  Peer &client = site.join(kClient), &mute = site.join(kBackend);
  mute->set_answers_searches(true);
  std::vector<std::uint64_t> ids;
  mute.on_event = [&](const Event& event) {
    if (event.kind == Event::MESSAGE) ids.push_back(event.message.query_id);
  };
  client->query({.type = kRequest}, {.timeout = 1, .token = 1});
  site.advance(3s);
  const std::uint64_t first = mute.all(Event::MESSAGE).at(0).id;
  EXPECT_THAT(ids, ElementsAre(first, first));
  EXPECT_THAT(attempts_of(client, Event::TIMED_OUT), ElementsAre(2));
}

TEST(Repeats, ABackendAnswersWithItsFirstReplyUnlessThatWasTooLargeToKeep) {
  for (const std::size_t bytes : {std::size_t{10}, core::Replies::kMostBytesOfOne}) {
    Site site(kRules, 2);
    Peer &client = site.join(kClient), &backend = site.join(kBackend);
    backend->set_answers_searches(true);
    int runs = 0;
    backend.on_event = [&](const Event& event) {
      if (event.kind != Event::MESSAGE) return;
      backend->reply(event.message, std::string(bytes, static_cast<char>('0' + ++runs)), kReply);
      if (runs == 1) client.cut_link_to(0);
    };
    const ConnectionWrapper first = client->connect("127.0.0.1", Site::port_of(0));
    client->query({.type = kRequest, .connection = &first}, {.token = 1});
    site.settle();
    ASSERT_THAT(attempts_of(client, Event::REPLIED), ElementsAre(2));
    EXPECT_EQ(client.all(Event::REPLIED)[0].text[0], bytes == 10 ? '1' : '2');
  }
}

TEST(Repeats, TwoAttemptsThatAreReadTogetherRunOnce) {
  Site site(kRules, 2);
  Peer &client = site.join(kClient), &backend = echoing(site.join(kBackend));
  site.set_frozen(0, true);
  const ConnectionWrapper first = client->connect("127.0.0.1", Site::port_of(0));
  client->query({.type = kRequest, .connection = &first}, {.token = 1});
  site.settle();
  client->disconnect("127.0.0.1", Site::port_of(0));
  backend.time_a_message = 10ms;
  backend.on_event = [&, echo = backend.on_event](const Event& event) {
    if (event.message.payload == "pause") site.set_frozen(0, false);
    echo(event);
  };
  client->write();
  client->send({.type = kReply, .payload = "pause", .to = backend->instance_id()});
  site.advance(1s);
  EXPECT_THAT(backend.payloads(), ElementsAre("pause", ""));
  EXPECT_THAT(client.ends_of(1), ElementsAre(Event::REPLIED));
}

TEST(AtMostOnce, IsNotRepeatedAfterATimeoutOrALostConnectionAndStillTakesALateReply) {
  Site site(kRules, 2);
  Peer &client = site.join(kClient), &backend = site.join(kBackend);
  backend->set_answers_searches(true);
  RetainedView request;
  backend.on_event = [&](const Event& event) {
    if (event.kind == Event::MESSAGE) request = backend->retain(event.message);
  };
  const ConnectionWrapper first = client->connect("127.0.0.1", Site::port_of(0));
  client->query({.type = kRequest}, {.timeout = 1, .token = 1, .at_most_once = true});
  site.advance(1s);
  EXPECT_THAT(attempts_of(client, Event::TIMED_OUT), ElementsAre(1));
  client->query({.type = kRequest, .connection = &first}, {.timeout = 1, .token = 2, .at_most_once = true});
  site.settle();
  site.kill(0);
  site.advance(500ms);
  backend->reply(*request, "", kReply);
  site.settle();
  EXPECT_THAT(attempts_of(client, Event::REPLIED), ElementsAre(1));
  EXPECT_THAT(backend.payloads(), SizeIs(2));
}

TEST(AtMostOnce, IsRepeatedWhenTheBrokerSaysThatNobodyGotIt) {
  Site site(kRules, 2);
  Peer &client = site.join(kClient), &backend = echoing(site.add(kBackend));
  backend->connect("127.0.0.1", Site::port_of(1));
  site.settle();
  const ConnectionWrapper first = client->connect("127.0.0.1", Site::port_of(0));
  client->query({.type = kRequest, .connection = &first}, {.token = 1, .at_most_once = true});
  site.settle();
  EXPECT_THAT(attempts_of(client, Event::REPLIED), ElementsAre(2));
}

TEST(AtMostOnce, AReportOnOneRuleOfTwoProvesNothing) {
  Site site(kRules);
  Peer &client = site.join(kClient), &backend = site.join(kBackend);
  backend->set_answers_searches(true);
  client->query({.type = kLogged}, {.timeout = 1, .token = 1, .at_most_once = true});
  site.advance(3s);
  EXPECT_THAT(backend.payloads(), SizeIs(1));
}

TEST(Gaps, ABrokenConnectionIsToldWhenItBreaksAndWhenItIsBack) {
  Site site(kRules, 2);
  Peer &producer = site.join(kClient), &consumer = site.join(kListener);
  for (const std::uint32_t type : {kQuote, kTrade}) producer->send({.type = type});
  site.advance(5s);
  const std::uint64_t cut_at_us = site.now().time_since_epoch() / 1us;
  consumer.cut_link_to(1);
  site.advance(1s);
  const std::vector<LossNotice> losses = losses_of(consumer);
  ASSERT_THAT(losses, SizeIs(2));
  EXPECT_THAT(losses, Each(AllOf(Property(&LossNotice::cause, LossNotice::CONNECTION_LOST),
                                 Property(&LossNotice::multiplexer_id, site.id_of(1)),
                                 Property(&LossNotice::type, UnorderedElementsAre(kQuote, kTrade)))));
  EXPECT_LE(cut_at_us - losses[0].since_us(), 300'000U);
  EXPECT_FALSE(losses[0].has_until_us());
  EXPECT_EQ(losses[1].since_us(), losses[0].since_us());
  EXPECT_LE(losses[1].until_us() - cut_at_us, 50'000U);
}

TEST(Gaps, AFullQueueIsToldWithItsTypesAndTimes) {
  Site site(kRules, 1, 2);
  Peer &producer = site.join(kClient), &consumer = site.join(kDroppingListener);
  consumer.freeze(3s);
  const std::uint64_t start_us = site.now().time_since_epoch() / 1us;
  send_each(producer, kQuote, numbered(1000, 1000));
  site.advance(2s);
  send_each(producer, kTrade, numbered(10));
  site.advance(2s);
  ASSERT_THAT(losses_of(consumer), SizeIs(1));
  const LossNotice loss = losses_of(consumer)[0];
  EXPECT_EQ(loss.cause(), LossNotice::QUEUE_FULL);
  EXPECT_EQ(loss.dropped() + consumer.payloads().size(), 1010U);
  EXPECT_THAT(loss.type(), ElementsAre(kQuote, kTrade));
  EXPECT_EQ(loss.since_us(), start_us);
  EXPECT_EQ(loss.until_us(), start_us + 2'000'000);
}

TEST(Gaps, APoliteStopIsOneOnlyIfItRanOutOfTimeOrTheConsumerCameBackLate) {
  Site site(kRules);
  Peer &producer = site.join(kClient), &prompt = site.join(kClient), &late = site.join(kClient);
  Peer& stuck = site.join(kListener);
  stuck.freeze(10s);
  send_each(producer, kQuote, numbered(1000, 1000));
  site.settle();
  site.stop(0);
  ASSERT_TRUE(site.advance_until([&] { return !site.is_up(0); }, 6s));
  late.freeze(10s);
  site.start(0);
  site.advance(11s);
  EXPECT_THAT(losses_of(prompt), IsEmpty());
  EXPECT_THAT(losses_of(late), SizeIs(1));
  EXPECT_THAT(losses_of(stuck), SizeIs(2));
}

}  // namespace
}  // namespace core_test
