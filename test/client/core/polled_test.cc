// PolledClient's own calls, and the core's parts alone.
#include <random>

#include "client/core/deadlines.h"
#include "client/core/ids.h"
#include "client/core/output.h"
#include "client/core/queries.h"
#include "test/client/core/support.h"

namespace core_test {
namespace {

TEST(Polled, AClaimedPayloadIsWrittenInPlaceWithAnyFieldsAndInABatchToo) {
  Site site(kRules);
  Peer &producer = site.join(kClient), &consumer = site.join(kConsumer);
  std::vector<MultiplexerMessage> came;
  consumer.on_event = [&](const Event& event) { came.push_back(event.message.to_message()); };
  producer->set_delivery(kRecord, Delivery{.batch = true});
  const MessageView forms[] = {{.type = kEvent},
                               {.type = kEvent, .key = "key"},
                               {.type = kEvent, .key = "", .workflow = "trace", .to = consumer->instance_id()},
                               {.type = kRecord, .key = "key"},
                               {.type = kRecord, .key = "key"}};
  const std::string payload(300, 'p');
  std::vector<std::uint64_t> ids;
  for (const MessageView& form : forms) {
    producer->claim(form, 7);  // abandoned
    payload.copy(producer->claim(form, payload.size()), payload.size());
    ids.push_back(producer->commit());
  }
  EXPECT_THROW(producer->commit(), std::logic_error);
  site.settle();
  ASSERT_EQ(came.size(), ids.size());
  for (std::size_t index = 0; index < ids.size(); ++index) {
    EXPECT_EQ(came[index].id(), ids[index]);
    EXPECT_EQ(came[index].message(), payload);
    EXPECT_EQ(came[index].has_key(), forms[index].key.has_value());
    EXPECT_EQ(came[index].key(), forms[index].key.value_or(""));
    EXPECT_EQ(came[index].workflow(), forms[index].workflow);
  }
}

TEST(Polled, SpansOfEverySizeTypeAndKeyArriveAsSentAloneOrInBatches) {
  Site site(kRules);
  Peer &producer = site.join(kClient), &consumer = site.join(kConsumer);
  std::map<std::uint64_t, std::string> sent, came;
  consumer.on_event = [&](const Event& event) {
    came[event.message.id] = event.message.to_message().SerializeAsString();
    EXPECT_EQ(came[event.message.id], event.message.serialized);
  };
  producer->set_delivery(kRecord, Delivery{.batch = true, .max_bytes = 3000});
  std::mt19937 random(1);
  for (int streak = 0; streak < 200; ++streak) {
    MultiplexerMessage message;
    message.set_sender(producer->instance_id());
    message.set_type(random() % 2 == 0 ? kEvent : kRecord);
    if (random() % 2 == 0) message.set_key("");
    for (int count = 0; count < 20; ++count) {
      message.set_message(std::string(random() % 50 == 0 ? 16'380 + random() % 8 : 1 + random() % 200, 'a' + count));
      if (message.has_key() && random() % 4 == 0) message.set_key(std::string(random() % 200, 'k'));
      message.set_id(message.has_key() ? producer->send_span(message.type(), message.message(), message.key())
                                       : producer->send_span(message.type(), message.message()));
      sent[message.id()] = message.SerializeAsString();
    }
    if (streak % 5 == 4) site.settle();
  }
  EXPECT_TRUE(came == sent);
  EXPECT_THROW(producer->send_span(kEvent, std::string("x"), std::string(MAX_KEY_SIZE + 1, 'k')), std::length_error);
}

TEST(Polled, AtTheBoundThereIsNoRoomAndNothingIsDropped) {
  Site site(kRules);
  Peer &producer = site.add(kClient, {.max_held_bytes = 2500}), &consumer = site.join(kConsumer);
  EXPECT_THAT(send_each(producer, kEvent, numbered(3, 1000)), ElementsAre(::testing::Ne(0U), ::testing::Ne(0U), 0U));
  EXPECT_EQ(producer->claim({.type = kEvent}, 1000), nullptr);
  producer->connect("127.0.0.1", Site::port_of(0));
  site.settle();
  EXPECT_THAT(consumer.payloads(), SizeIs(2));
  EXPECT_NE(producer->claim({.type = kEvent}, 1000), nullptr);
  EXPECT_THAT(producer.all(Event::DROPPED), IsEmpty());
}

TEST(Bound, ItCountsWhatFollowsASmallMessageWithAToken) {
  Site site(kRules);
  Peer& producer = site.add(kClient, {.max_held_bytes = 4 << 20});
  std::uint64_t held = 0;
  while (producer->send({.type = kEvent}, {.token = held + 1}) != 0) ++held;
  EXPECT_GT(held, 10'000U);
  EXPECT_LT(held, 20'000U);  // their frames alone would let in 135,000
}

TEST(Polled, ARetainedViewOutlastsLaterReadsAndIsCounted) {
  Site site(kRules);
  Peer &producer = site.join(kClient), &consumer = site.join(kConsumer);
  std::vector<RetainedView> kept;
  consumer.on_event = [&](const Event& event) {
    if (kept.size() < 2) kept.push_back(consumer->retain(event.message));
  };
  const auto sent = numbered(5000, 200);
  send_each(producer, kEvent, sent);
  site.settle();
  ASSERT_THAT(consumer.payloads(), SizeIs(5000));
  EXPECT_EQ(kept[0]->payload, sent[0]);
  EXPECT_EQ(kept[1]->payload, sent[1]);
  EXPECT_EQ(consumer->retained_bytes(), 256U * 1024);
  EXPECT_THROW(consumer->retain({.type = kEvent}), std::invalid_argument);
  kept.clear();
  EXPECT_EQ(consumer->retained_bytes(), 0U);
}

TEST(Polled, AReplyKeepsItsPlaceAmongTheMessagesWhateverThePollsCapacity) {
  for (const std::size_t capacity : {1, 2, 64}) {
    Site site(kRules);
    Peer &client = site.join(kClient), &backend = site.join(kBackend);
    backend.on_event = [&](const Event& event) {
      backend->send({.type = kReply, .payload = "before", .to = event.message.sender});
      backend->reply(event.message, "reply", kReply);
      backend->send({.type = kReply, .payload = "after", .to = event.message.sender});
    };
    client.events_a_poll = capacity;
    client.records.clear();
    client->query({.type = kRequest}, {.token = 1});
    site.settle();
    const auto text = [](const char* value) { return Field(&Peer::Record::text, value); };
    EXPECT_THAT(client.records, ElementsAre(text("before"), text("reply"), text("after")));
  }
}

TEST(RecentIds, ExactlyTheLastOnesAreRemembered) {
  for (const bool counted : {false, true}) {
    const auto id = [&](std::uint64_t count) { return counted ? core::id_for(1) + count : core::id_for(count); };
    const auto recent = std::make_unique<core::RecentIds>();
    for (std::uint64_t count = 0; count < 200'000; ++count) {
      ASSERT_TRUE(recent->insert(id(count)));
      ASSERT_FALSE(recent->insert(id(count - std::min<std::uint64_t>(count, REMEMBERED_MESSAGE_IDS - 1))));
    }
    EXPECT_TRUE(recent->insert(id(200'000 - 1 - REMEMBERED_MESSAGE_IDS)));
  }
}

TEST(Deadlines, ItemsComeInTheOrderOfTheirLastTimes) {
  struct Item {
    core::Time time = core::kNever;
    std::size_t heap_position = 0;
  };
  std::vector<Item> items(200);
  core::Deadlines<Item> heap;
  std::mt19937 random(1);
  for (int change = 0; change < 5000; ++change) {
    Item& item = items[random() % items.size()];
    heap.set(item, item.time = random() % 4 == 0 ? core::kNever : core::Time(core::Duration(random() % 1000)));
    ASSERT_EQ(heap.earliest(), std::ranges::min(items, {}, &Item::time).time);
  }
  for (core::Time last; Item* item = heap.take_due(core::Time(1s)); item->time = core::kNever) {
    ASSERT_LE(std::exchange(last, item->time), item->time);
  }
  EXPECT_EQ(std::ranges::min(items, {}, &Item::time).time, core::kNever);
}

TEST(EndedQueries, OneIsRememberedForItsTimeAndUpToTheCount) {
  core::EndedQueries ended;
  const core::Time start(1h);
  ended.add(100, start, 20s);
  EXPECT_FALSE(ended.has(99, start));
  EXPECT_TRUE(ended.has(100, start + 19s));
  EXPECT_FALSE(ended.has(100, start + 20s));
  for (std::uint64_t id = 101; id <= 100 + REMEMBERED_QUERIES; ++id) ended.add(id, start + 1s, 20s);
  EXPECT_FALSE(ended.has(100, start + 1s));
  EXPECT_TRUE(ended.has(101, start + 1s));
}

}  // namespace
}  // namespace core_test
