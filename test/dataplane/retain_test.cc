// `retain`: what a peer gets of the time before it came.
#include "test/dataplane/fresh.h"

namespace mx::rig {
namespace {

// The parameter is the sender's shard; the readers are on shard 0.
class Retain : public testing::TestWithParam<unsigned> {
 protected:
  Client& knock(const std::string& welcome = "", std::size_t room_bytes = SIZE_MAX) {
    rig.settle();
    Client& reader = rig.knock(kReader, {.welcome = welcome});
    reader.socket.room_bytes = room_bytes;
    rig.settle();
    return reader;
  }

  Texts snapshot() { return take_texts(knock()); }

  void set_filter(Client& reader, const std::string& pattern) {
    reader.send_peer_control("routing {} key_filter { type: 303 pattern: '" + pattern + "' }");
    rig.settle();
  }

  void send_numbered(int keys, const std::string& payload) {
    for (int key = 0; key < keys; ++key) {
      Message message = keyed(kState, std::to_string(key));
      message.set_message(payload);
      sender.send(message);
    }
    rig.settle();
  }

  std::uint64_t total(dataplane::Counter dataplane::RetainedType::*counter) {
    std::uint64_t sum = 0;
    rig.shared.retained.for_each([&](auto, const dataplane::RetainedType& type) { sum += (type.*counter).get(); });
    return sum;
  }

  Rig rig{kFreshRules, {.shards = 2, .max_memory_bytes = 16 * kMiB}};
  Client& sender = rig.join(kClient, {.shard = GetParam()});
};

INSTANTIATE_TEST_SUITE_P(OnOneShardAndAcross, Retain, testing::Values(0, 1));

TEST_P(Retain, ANewcomerGetsEachKeysLastAndHavingNoReceiverIsNoDrop) {
  send_values(sender, kState, {"a1", "b1", "c1", "a2"});
  sender.send(keyed(kState, "c"));
  sender.send(make_message(kState, "no key"));
  Message of_empty_key = keyed(kState, "");
  of_empty_key.set_message("empty key");
  sender.send(of_empty_key);
  sender.send(batch_of(sender.id, kState, {"d1", "d2"}));
  Message to_one = valued(kState, "e1");
  to_one.set_to(sender.id);
  sender.send(to_one);
  const Texts all = {"b1", "a2", "no key", "empty key", "d2"};
  EXPECT_EQ(snapshot(), all);
  EXPECT_EQ(take_texts(sender), Texts{"e1"});
  EXPECT_EQ(rig.all_drops(), 0U);

  Client& legacy = rig.knock(kReader, {.shard = 1, .dialect = proto::Dialect::kLegacy});
  rig.settle();
  EXPECT_EQ(take_texts(legacy), all);
  EXPECT_EQ(take_texts(knock("routing { all: false }")), Texts{});
}

TEST_P(Retain, OneReadMayChangeAKeyOftenAndToAnySize) {
  for (const std::size_t bytes : {1, 300, 2, 2, 0, 50, 1000, 3, 3, 0, 0, 200, 7}) {
    for (const char key : {'a', 'b', 'c'}) {
      Message message = keyed(kState, {key});
      message.set_message(std::string(bytes, key));
      sender.send(message);
    }
  }
  EXPECT_EQ(snapshot(), (Texts{"aaaaaaa", "bbbbbbb", "ccccccc"}));
}

TEST_P(Retain, TheLastOfTwoShardsCounts) {
  Client& other = rig.join(kClient, {.shard = 1 - GetParam()});
  for (const auto& [by, payload] : {std::pair{&sender, "a1"}, {&other, "a2"}, {&other, "b1"}, {&sender, "b2"}}) {
    by->send(valued(kState, payload));
    rig.settle();
  }
  EXPECT_EQ(snapshot(), (Texts{"a2", "b2"}));
}

TEST_P(Retain, ANewFilterBringsWhatItAddsBehindItsStatus) {
  send_values(sender, kState, {"a1", "b1", "c1"});
  Client& reader = knock("wants_freshness: true key_filter { type: 303 pattern: 'a' }");
  EXPECT_EQ(take_texts(reader), (Texts{"a1", "END"}));
  set_filter(reader, "a|b");
  EXPECT_EQ(take_texts(reader), (Texts{"STATUS", "b1", "END"}));
  set_filter(reader, "c");
  set_filter(reader, "a|c");
  EXPECT_EQ(take_texts(reader), (Texts{"STATUS", "c1", "END", "STATUS", "a1", "END"}));
}

TEST_P(Retain, ASnapshotGoesAtItsReadersPaceAndEachKeyComesOnceAndNeverBehindANewerValue) {
  constexpr int kKeys = 10'000;
  send_numbered(kKeys, "old");
  Client& reader = knock("key_filter { type: 303 pattern: '.*[0-4]' }", 1000);
  EXPECT_LT(rig.buffer_bytes(), static_cast<std::int64_t>(100 * kKiB));
  set_filter(reader, ".*[0-7]");
  set_filter(reader, ".*");
  send_numbered(kKeys / 2, "new");
  reader.read_on();
  rig.settle();
  std::map<int, std::string> got;
  for (const Message& message : reader.take(kState)) got[std::stoi(message.key())] += message.message();
  ASSERT_EQ(got.size(), std::size_t{kKeys});
  for (const auto& [key, values] : got)
    ASSERT_TRUE(key < kKeys / 2 ? values == "new" || values == "oldnew" : values == "old") << key << " " << values;
}

TEST_P(Retain, TheEndOfASnapshotFollowsWhatAnotherShardHadInHand) {
  send_numbered(2000, "old");
  Client& other = rig.join(kClient, {.shard = 1});
  Client& reader = knock("wants_freshness: true", 0);
  Message last = keyed(kState, "1999");
  last.set_message("new");
  other.send(last);
  // Between storing the value and publishing its mail, the other shard stands still.
  bool has_stood = false;
  rig.weather.meanwhile = [&] {
    if (other.socket.handed_bytes < other.socket.input.size() || std::exchange(has_stood, true)) return;
    reader.read_on();
    while (rig.can_step(0)) rig.step(0);
  };
  rig.settle();
  ASSERT_TRUE(has_stood);
  const Texts got = take_texts(reader);
  ASSERT_EQ(got.size(), 2001U);
  EXPECT_EQ(got.back(), "END");
}

TEST_P(Retain, BeyondRetainBytesTheKeysUpdatedLongestAgoAreForgotten) {
  rig.reload(rules_with("retain: true", "retain: true retain_bytes: 3500", kFreshRules));
  for (const char key : {'a', 'b', 'c', 'a', 'd'}) send_values(sender, kState, {std::string(1000, key)});
  send_values(sender, kState, {std::string(4000, 'd')});
  EXPECT_EQ(snapshot(), (Texts{std::string(1000, 'c'), std::string(1000, 'a')}));
  EXPECT_EQ(total(&dataplane::RetainedType::forgotten), 2U);
}

TEST_P(Retain, ValuesTakeAQuarterOfTheMemoryAtMost) {
  send_numbered(1000, std::string(10'000, 'x'));
  rig.advance(100ms);
  EXPECT_LE(rig.shared.memory.used_bytes(), static_cast<std::int64_t>(4 * kMiB));
  const std::vector<Message> got = knock().take(kState);
  EXPECT_EQ(got.size() + total(&dataplane::RetainedType::forgotten), 1000U);
  ASSERT_GT(got.size(), 300U);
  EXPECT_EQ(got.back().key(), "999");
}

TEST_P(Retain, SnapshotsOfManyReadersWaitForMemory) {
  send_numbered(1, std::string(kMiB, 'x'));
  std::vector<Client*> readers;
  while (readers.size() < 40) readers.push_back(&knock("", 1000));
  rig.advance(500ms);
  EXPECT_LE(rig.shared.memory.used_bytes(), static_cast<std::int64_t>(17 * kMiB));
  for (Client* const reader : readers) reader->read_on();
  rig.advance(500ms);
  for (Client* const reader : readers) EXPECT_EQ(reader->take(kState).size(), 1U);
}

TEST_P(Retain, ReadersThatHaveStoppedDoNotKeepASnapshotWaitingForEver) {
  send_numbered(1, std::string(kMiB, 'x'));
  for (int stopped = 0; stopped < 15; ++stopped) knock("", 1000);
  Client& reader = knock();
  rig.advance(15s);
  EXPECT_EQ(reader.take(kState).size(), 1U);
}

TEST_P(Retain, KeysThatComeAndGoLeaveLittleBehind) {
  rig.reload(rules_with("retain: true", "retain: true retain_bytes: 640000", kFreshRules));
  send_numbered(5000, "open");
  send_numbered(5000, "");
  EXPECT_EQ(total(&dataplane::RetainedType::keys), 0U);
  EXPECT_LE(total(&dataplane::RetainedType::frame_bytes), 11'000U);
}

TEST_P(Retain, ARecordThatItsSenderPassesOnForAnotherIsKeptUnlessItPosesAsTheBroker) {
  sender.send(batch_of(77, kState, {"a1", "a2"}));
  sender.send(batch_of(rig.shared.settings.broker_id, kState, {"b1", "b2"}));
  EXPECT_EQ(snapshot(), Texts{"a2"});
}

TEST_P(Retain, MaxAgeEndsAValue) {
  rig.reload(rules_with("retain: true", "retain: true max_age_seconds: 1", kFreshRules));
  send_values(sender, kState, {"a1"});
  rig.advance(600ms);
  send_values(sender, kState, {"b1"});
  rig.advance(600ms);
  EXPECT_EQ(snapshot(), Texts{"b1"});
  rig.advance(600ms);
  EXPECT_EQ(rig.shared.retained.memory_bytes(), 0);
}

TEST_P(Retain, ValuesOutlastAReloadButNotOneThatEndsRetain) {
  send_values(sender, kState, {"a1"});
  rig.settle();
  rig.reload(kFreshRules + "# changed");
  EXPECT_EQ(snapshot(), Texts{"a1"});
  rig.reload(rules_with("retain: true", "", kFreshRules));
  rig.reload(kFreshRules);
  EXPECT_EQ(snapshot(), Texts{});
  rig.advance(100ms);
  EXPECT_EQ(rig.shared.retained.memory_bytes(), 0);
}

TEST_P(Retain, ABrokerThatHasJustRestartedGivesTheSnapshotAndNoReplay) {
  Client& returner = rig.join(kClient, {.shard = GetParam(), .welcome = "returns: true"});
  send_values(returner, kState, {"a1", "a2"});
  EXPECT_EQ(snapshot(), Texts{"a2"});
  rig.advance(4s);
  EXPECT_EQ(rig.all_drops(), 0U);
}

}  // namespace
}  // namespace mx::rig
