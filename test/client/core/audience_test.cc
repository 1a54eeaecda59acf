// Confirmed sends that the rules give to several consumers, on a fake clock.
#include <set>

#include "test/client/core/support.h"

namespace core_test {
namespace {

using ::testing::Not;

class EachConsumer : public ::testing::Test {
 protected:
  void send(std::uint32_t type, std::size_t count, float timeout = 5, std::size_t bytes = 0) {
    producer->set_delivery(
        type, Delivery{.batch = true, .max_records = 10, .confirm = true, .retry_after = 1, .timeout = timeout});
    send_each(producer, type, numbered(count, bytes));
    producer->flush(1, -1);
  }

  Site site{kRules, 2};
  Peer& producer = site.join(kClient);
  Peer& prompt = confirming(site.join(kListener));
};

TEST_F(EachConsumer, MustConfirmAndOnlyOneThatHasNotGetsRepeats) {
  Peer& frozen = confirming(site.join(kListener));
  frozen.freeze(2500ms);
  send(kQuote, 30);
  site.advance(2499ms);
  EXPECT_THAT(producer.ends_of(1), IsEmpty());
  site.advance(200ms);
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::WRITTEN));
  EXPECT_THAT(prompt.payloads(), SizeIs(30));
  EXPECT_THAT(frozen.payloads(), SizeIs(90));
}

TEST_F(EachConsumer, OneWhoseQueueWasFullGetsWhatItMissed) {
  Peer& dropping = confirming(site.join(kDroppingListener));
  dropping.freeze(500ms);
  send(kQuote, 1000, 30, 1000);
  ASSERT_TRUE(site.advance_until([&] { return !producer.ends_of(1).empty(); }, 30s));
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::WRITTEN));
  EXPECT_THAT(losses_of(dropping), Not(IsEmpty()));
  const std::vector<std::string> got = dropping.payloads();
  EXPECT_THAT(std::set(got.begin(), got.end()), SizeIs(1000));
  EXPECT_THAT(prompt.payloads(), SizeIs(1000));
}

TEST_F(EachConsumer, OneThatIsMissingAtTheDeadlineMakesItNotConfirmed) {
  site.join(kListener).freeze(1h);
  send(kQuote, 3);
  site.advance(5s);
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::GIVEN_UP));
  EXPECT_THAT(producer.all(Event::DROPPED), ::testing::AllOf(SizeIs(3), Each(has_reason(DropReason::NOT_CONFIRMED))));
}

TEST_F(EachConsumer, WithNoDeadlineOneThatHasGoneIsGivenUpOn) {
  Peer& dying = site.join(kListener);
  send(kQuote, 3, -1);
  site.settle();
  dying->shutdown();
  site.advance(10s);
  EXPECT_THAT(producer.ends_of(1), IsEmpty());
  site.advance(3s);
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::GIVEN_UP));
  EXPECT_THAT(prompt.payloads(), SizeIs(3));
}

TEST_F(EachConsumer, WhenAllThatWereChosenAreGoneTheRulesChooseAgain) {
  prompt.on_event = nullptr;
  send(kQuote, 3);
  site.settle();
  prompt->shutdown();
  Peer& successor = confirming(site.join(kListener));
  site.advance(2s);
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::WRITTEN));
  EXPECT_EQ(successor.payloads(), numbered(3));
}

TEST_F(EachConsumer, AnAnyRuleBesideAnotherPicksAgainUntilItsPeerConfirms) {
  send(kLogged, 3);
  site.advance(500ms);
  Peer& mute = site.join(kBackend);
  site.advance(1s);
  EXPECT_THAT(mute.payloads(), Not(IsEmpty()));
  EXPECT_THAT(producer.ends_of(1), IsEmpty());
  Peer& worker = confirming(site.join(kBackend));
  site.advance(2s);
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::WRITTEN));
  EXPECT_EQ(worker.payloads(), numbered(3));
  EXPECT_EQ(prompt.payloads(), numbered(3));
}

TEST_F(EachConsumer, ARepeatTakesAnotherBrokerThanItsKeys) {
  Peer& half_connected = confirming(site.add(kConsumer));
  half_connected->connect("127.0.0.1", Site::port_of(1));
  site.settle();
  producer->set_delivery(kRecord, Delivery{.confirm = true});
  for (const std::string& key : numbered(30)) producer->send_span(kRecord, key, key);
  producer->flush(1);
  site.advance(100ms);
  EXPECT_THAT(producer.ends_of(1), ElementsAre(Event::WRITTEN));
}

}  // namespace
}  // namespace core_test
