// The parts of streams that need no broker: observers, generations of the channel state, and credit.
#include <gtest/gtest.h>

#include <random>

#include "client/libraries/flow/keys.h"
#include "client/libraries/stream/credit.h"
#include "client/libraries/stream/state_stream.h"
#include "test/stream/recorder.h"

namespace multiplexer::stream {
namespace {

TEST(Subject, TellsOneSubscriberWhatComesWhileItIsSubscribed) {
  Subject<int> subject;
  subject.on_next(1);
  Recorder<int> heard(subject.observable());
  EXPECT_THROW(Recorder<int>{subject.observable()}, std::logic_error);
  subject.on_next(2);
  heard.dispose();
  subject.on_next(3);
  subject.on_completed();
  EXPECT_EQ(heard.values(), std::vector<int>{2});
  EXPECT_FALSE(heard.ended());
}

TEST(Subject, KeepsItsFirstEndForALateSubscriber) {
  Subject<int> subject;
  subject.on_error(std::make_exception_ptr(std::runtime_error("broken")));
  subject.on_completed();
  Recorder<int> heard(subject.observable());
  EXPECT_EQ(heard.error_text(), "broken");
  EXPECT_FALSE(heard.completed());
}

TEST(Subscription, DisposesOnceWhereverItMoved) {
  int disposals = 0;
  {
    Subscription first([&] { ++disposals; });
    Subscription second = std::move(first);
    EXPECT_EQ(disposals, 0);
    second = Subscription([&] { disposals += 10; });
    EXPECT_EQ(disposals, 1);
  }
  EXPECT_EQ(disposals, 11);
}

struct Generations : ::testing::Test {
  Generations() {
    state->on_resubscribe([this] { ++reconnects; });
  }
  std::shared_ptr<StateStream> state = std::make_shared<StateStream>();
  int reconnects = 0;
};

TEST_F(Generations, OnlyTheFirstSubscriberAfterAnErrorReconnects) {
  States before(state->observable());
  state->publish({});
  EXPECT_TRUE(state->fail({Reason::CONNECTION_LOST, "lost", true}));
  EXPECT_EQ(reconnects, 0);
  States first(state->observable());
  States second(state->observable());
  EXPECT_EQ(reconnects, 1);
  EXPECT_EQ(first.count(), 0U);
  state->publish({});
  EXPECT_EQ(before.count(), 1U);
  EXPECT_EQ(before.reason(), Reason::CONNECTION_LOST);
  EXPECT_EQ(second.values().at(0).generation, 1U);
}

TEST_F(Generations, RetryHidesErrorsUntilOneCannotBeRetried) {
  int retried = 0;
  States heard(retry(state->observable(), [&](const ChannelError&) { ++retried; }));
  for (int round = 0; round < 3; ++round) {
    state->fail({Reason::UNREACHABLE, "down", true});
    state->publish({});
  }
  EXPECT_FALSE(heard.ended());
  state->fail({Reason::GAP, "gap", false});
  EXPECT_EQ(retried, 3);
  EXPECT_EQ(reconnects, 3);
  EXPECT_EQ(heard.count(), 3U);
  EXPECT_EQ(heard.reason(), Reason::GAP);
}

TEST_F(Generations, DisposedRetryReconnectsNoMore) {
  States heard(retry(state->observable()));
  state->fail({Reason::UNREACHABLE, "down", true});
  heard.dispose();
  EXPECT_FALSE(state->fail({Reason::UNREACHABLE, "down", true}));
  EXPECT_EQ(reconnects, 1);
}

TEST(Budget, IsFullFromALimitUntilHalfIsFree) {
  flow::Budget budget(4, 1000);
  for (int count = 0; count < 4; ++count) {
    EXPECT_FALSE(budget.full());
    budget.add(1);
  }
  EXPECT_FALSE(budget.remove(1));
  EXPECT_TRUE(budget.full());
  EXPECT_TRUE(budget.remove(1));
  budget.add(5000);
  EXPECT_TRUE(budget.full());
  EXPECT_TRUE(budget.remove(5000));
}

TEST(Keys, PatternEscapesWhatRe2WouldRead) { EXPECT_EQ(flow::literal_pattern("a.b[1]*-/"), R"(a\.b\[1\]\*-/)"); }

TEST(Credit, ReopeningSendsAgainWhatWasNotAcknowledged) {
  SendWindow sender(10, 1000);
  for (const char* value : {"a", "b", "c", "d"}) {
    sender.push(value);
  }
  EXPECT_EQ(sender.take(), nullptr);
  sender.open({3, 1000});
  while (sender.take() != nullptr) {
  }
  EXPECT_EQ(sender.next_number(), 3U);
  EXPECT_FALSE(sender.acknowledge(4));
  EXPECT_TRUE(sender.acknowledge(1));
  EXPECT_TRUE(sender.acknowledge(0));
  sender.open({3, 1000});
  EXPECT_EQ(sender.next_number(), 1U);
  EXPECT_EQ(*sender.take(), "b");
}

TEST(Credit, RandomSchedulesStayInTheWindowAndNeverStall) {
  constexpr std::uint64_t TOTAL = 200;
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const Window window{1 + random() % 8, 1 + random() % 200};
    SendWindow sender(1 + random() % 16, 1 + random() % 400);
    ReceiveWindow receiver(window, 0);
    sender.open(window);
    std::deque<std::string> wire;
    std::deque<std::uint64_t> credits;
    std::uint64_t pushed = 0;
    std::uint64_t wire_bytes = 0;
    for (int step = 0; step < 50'000 && sender.acknowledged() < TOTAL; ++step) {
      const auto actor = random() % 4;
      if (actor == 0 && pushed < TOTAL && !sender.budget().full()) {
        sender.push(std::to_string(pushed++) + std::string(random() % 100, ' '));
      } else if (const std::string* value = actor == 1 ? sender.take() : nullptr) {
        ASSERT_LT(wire.size(), window.values) << seed;
        ASSERT_LT(wire_bytes, window.bytes) << seed;
        wire_bytes += wire.emplace_back(*value).size();
      } else if (actor == 2 && !wire.empty()) {
        ASSERT_EQ(std::stoull(wire.front()), receiver.handled()) << seed;
        receiver.count(wire.front().size());
        wire_bytes -= wire.front().size();
        wire.pop_front();
        if (receiver.credit_due(wire.empty())) {
          credits.push_back(receiver.handled());
          receiver.credit_sent();
        }
      } else if (actor == 3 && !credits.empty()) {
        ASSERT_TRUE(sender.acknowledge(credits.front())) << seed;
        credits.pop_front();
      }
    }
    EXPECT_EQ(sender.acknowledged(), TOTAL) << seed;
  }
}

}  // namespace
}  // namespace multiplexer::stream
