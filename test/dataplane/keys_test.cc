// Keys: owners, and the filters with their index, cache and time limit.
#include <fmt/core.h>
#include <re2/re2.h>
#include <xxhash.h>

#include <random>

#include "test/rig/sample.h"

namespace mx::rig {
namespace {

std::string filter(std::uint32_t type, const std::string& pattern) {
  return fmt::format("key_filter {{ type: {} pattern: '{}' }}", type, pattern);
}

// As the protocol words it.
Client* owner_among(const std::vector<Client*>& peers, const std::string& key, std::uint64_t partitions = 24) {
  const auto score = [&](const Client* peer) {
    const std::uint64_t words[] = {peer->id, XXH3_64bits(key.data(), key.size()) % partitions};
    return XXH3_64bits(words, sizeof words);
  };
  return *std::ranges::max_element(peers, {}, score);
}

class Owners : public testing::Test {
 protected:
  Owners() {
    for (unsigned index = 0; index < 4; ++index) workers.push_back(&rig.join(kWorker, {.shard = index % 2}));
  }

  void expect_owners(const std::vector<Client*>& candidates) {
    std::map<Client*, Ids> expected;
    for (int index = 0; index < 100; ++index) {
      const std::string key = fmt::format("key{}", index);
      expected[owner_among(candidates, key)].push_back(sender.send(keyed(kToOwner, key)));
    }
    rig.settle();
    EXPECT_EQ(expected.size(), candidates.size());
    for (Client* const worker : workers) EXPECT_EQ(worker->take_ids(), expected[worker]);
  }

  Rig rig{kRules, {.shards = 2}};
  Client& sender = rig.join(kClient);
  std::vector<Client*> workers;
};

TEST_F(Owners, AreThoseThatTheProtocolNamesAsPeersComeAndGo) {
  expect_owners(workers);
  workers[1]->socket.input_ended = true;
  workers[2]->send_peer_control("routing { any: false }");
  workers.push_back(&rig.join(kWorker));
  expect_owners({workers[0], workers[3], workers[4]});
}

TEST_F(Owners, AreChosenAmongThoseWhoseFilterTakesTheKey) {
  workers[0]->send_peer_control(filter(kToOwner, "other.*"));
  workers[1]->send_peer_control(filter(kToOwner, "key.*"));
  rig.settle();
  expect_owners({workers[1], workers[2], workers[3]});
}

TEST_F(Owners, LastResortsStandInOnlyWhenThereIsNoCandidate) {
  for (Client* const worker : {workers[0], workers[1], workers[2]}) {
    worker->send_peer_control("routing { any: false last_resort: true }");
  }
  rig.settle();
  expect_owners({workers[3]});
  workers[3]->send_peer_control("routing { any: false }");
  rig.settle();
  expect_owners({workers[0], workers[1], workers[2]});
}

TEST_F(Owners, AFullOneIsReportedAndNeverPassedOver) {
  fill(rig, sender, *owner_among(workers, "key"));
  const auto id = sender.send(keyed(kToOwner, "key"));
  rig.settle();
  EXPECT_EQ(take_one<multiplexer::DeliveryError>(sender, message_type::kDeliveryError).packet_id(), id);
  for (Client* const worker : workers) EXPECT_EQ(worker->take_ids(), Ids{});
}

TEST_F(Owners, AFullOneIsWaitedForWhenItsTypeSaysSo) {
  rig.reload(rules_with("queue_size: 4 }", "queue_size: 4 when_full: WAIT }"));
  Client& owner = *owner_among(workers, "key");
  Ids ids = fill(rig, sender, owner);
  while (ids.size() < 10) ids.push_back(sender.send(keyed(kToOwner, "key")));
  rig.advance(1s);
  owner.read_on();
  rig.settle();
  EXPECT_EQ(owner.take_ids(), ids);
}

TEST_F(Owners, AMessageWithoutAKeyGoesAsAny) {
  sender.send_many(kToOwner, 8);
  rig.settle();
  for (Client* const worker : workers) EXPECT_EQ(worker->take_ids().size(), 2U);
}

TEST_F(Owners, AKeyedSearchGoesToTheOwnerAlone) {
  Message search = keyed(message_type::kSearch, "key");
  search.set_message(from_text<multiplexer::BackendForPacketSearch>("packet_type: 202").SerializeAsString());
  sender.send(search);
  rig.settle();
  for (Client* const worker : workers) {
    EXPECT_EQ(worker->take(message_type::kSearch).size(), worker == owner_among(workers, "key") ? 1U : 0U);
  }
}

TEST_F(Owners, AnOverrideRuleBringsItsOwnPartitions) {
  std::map<Client*, Ids> expected;
  for (const std::string key : {"a", "b", "c", "d", "e", "f"}) {
    expected[owner_among(workers, key, 1000)].push_back(sender.send_text(
        "type: 201 key: '" + key + "' override_rrules { peer_type: 101 whom: OWNER partitions: 1000 }"));
  }
  rig.settle();
  for (Client* const worker : workers) EXPECT_EQ(worker->take_ids(), expected[worker]);
}

TEST(KeyFilters, LiteralsAndPrefixesAgreeWithRe2OnRandomPatterns) {
  const std::vector<std::string> pieces = {"a", "a", "b",   "b",    "\\.",    ".",    "*", "?", "+",     "|",
                                           "(", ")", "{0}", "(?i)", "\\Q\\E", "[ab]", "é", "$", "{1,2}", "\\b"};
  std::vector<std::string> keys = {""};
  for (std::size_t index = 0; keys.size() < 156; ++index) {
    for (const char* const message : {"a", "b", "A", ".", "é"}) keys.push_back(keys[index] + message);
  }
  std::mt19937 random(1);
  std::size_t matches = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string pattern;
    for (std::size_t count = random() % 6; count > 0; --count) pattern += pieces[random() % pieces.size()];
    multiplexer::KeyFilter wire;
    wire.set_type(kToAllWorkers);
    wire.add_pattern(pattern);
    const RE2 reference(pattern, RE2::Quiet);
    if (!reference.ok()) {
      EXPECT_THROW(dataplane::KeyFilter(wire, kMiB), dataplane::FilterRefused) << pattern;
      continue;
    }
    const dataplane::KeyFilter compiled(wire, kMiB);
    for (const std::string& key : keys) {
      const bool expected = RE2::FullMatch(key, reference);
      matches += expected ? 1 : 0;
      ASSERT_EQ(compiled.takes(key), expected) << pattern << " on " << key;
      ASSERT_TRUE(!expected || key.starts_with(compiled.prefixes().front())) << pattern << " on " << key;
    }
  }
  EXPECT_GT(matches, 2000U);
}

TEST(KeyIndex, FindsNestedPrefixesManyPatternsAndPeersWithoutAFilter) {
  Rig rig(kRules);
  Client& sender = rig.join(kClient);
  std::string many = "key_filter { type: 201";
  for (int index = 0; index < 100; ++index) many += fmt::format(" pattern: 'eu.{}'", index);
  Client& wide = rig.join(kWorker, {.welcome = filter(kToAllWorkers, "eu.*")});
  Client& narrow = rig.join(kWorker, {.welcome = filter(kToAllWorkers, "eu-9.*")});
  Client& listed = rig.join(kWorker, {.welcome = many + " }"});
  Client& unfiltered = rig.join(kWorker, {.welcome = filter(kToAnyWorker, "none")});
  Ids ids;
  for (const char* const key : {"eu-99", "eu-999", "eu", "us"}) ids.push_back(sender.send(keyed(kToAllWorkers, key)));
  rig.settle();
  EXPECT_EQ(wide.take_ids(), (Ids{ids[0], ids[1], ids[2]}));
  EXPECT_EQ(narrow.take_ids(), (Ids{ids[0], ids[1]}));
  EXPECT_EQ(listed.take_ids(), Ids{ids[0]});
  EXPECT_EQ(unfiltered.take_ids(), ids);
}

TEST(KeyCache, ForgetsAnAnswerWhenAPeerComesChangesOrGoes) {
  Rig rig(kRules, {.shards = 2});
  Client& sender = rig.join(kClient, {.shard = 1});
  Client& first = rig.join(kWorker, {.welcome = filter(kToAllWorkers, "k.*")});
  const auto send = [&] {
    rig.settle();
    const auto id = sender.send(keyed(kToAllWorkers, "key"));
    rig.settle();
    return id;
  };
  const auto alone = send();
  Client& second = rig.join(kWorker, {.welcome = filter(kToAllWorkers, "key")});
  const auto shared = send();
  first.send_peer_control(filter(kToAllWorkers, "other"));
  const auto changed = send();
  second.socket.input_ended = true;
  send();
  EXPECT_EQ(first.take_ids(), (Ids{alone, shared}));
  EXPECT_EQ(second.take_ids(), (Ids{shared, changed}));
  EXPECT_EQ(rig.drops(DropReason::kKeyNotTaken), 1U);
}

TEST(KeyCache, StartsAfreshWhenFullAndNeverGivesAnotherKeysAnswer) {
  using Question = dataplane::KeyCache::Question;
  dataplane::KeyCache cache;
  std::array<dataplane::Peer, 7> peers;
  const auto key_of = [](std::size_t index) { return std::string(index % 250, 'k') + std::to_string(index); };
  constexpr std::size_t kKeys = 70'000;
  for (std::size_t index = 0; index < kKeys; ++index) {
    cache.store(Question(key_of(index), 200, 1), std::array{&peers[index % 7]});
  }
  std::size_t hits = 0;
  for (std::size_t index = 0; index < kKeys; ++index) {
    const std::string key = key_of(index);
    const auto* const entry = cache.find(Question(key, 200, 1));
    if (entry == nullptr) continue;
    ++hits;
    ASSERT_TRUE(entry->subscribers().size() == 1 && entry->subscribers().front() == &peers[index % 7]);
    ASSERT_FALSE(cache.find(Question(key, 201, 1)) || cache.find(Question(key, 200, 2)));
  }
  EXPECT_TRUE(hits > 0 && hits <= 32'768) << hits;
}

class SlowFilters : public testing::Test {
 protected:
  // Each key is new, and so has to be matched.
  void send_keys(int count, Duration pause) {
    rig.clock.each_reading = 200us;
    for (; count > 0; --count) {
      sender.send(keyed(kToAllWorkers, fmt::format("key{}", count)));
      rig.settle();
      rig.clock.time += pause;
    }
  }

  Rig rig{kRules, {.shards = 2}};
  Client& sender = rig.join(kClient, {.shard = 1});
  Client& slow = rig.join(kWorker, {.welcome = filter(kToAllWorkers, ".*x.*")});
  Client& bystander = rig.join(kWorker, {.welcome = filter(kToAllWorkers, "key1")});
};

TEST_F(SlowFilters, APeerWhosePatternsTakeMostOfAShardsTimeIsClosed) {
  rig.clock.each_thread_reading = 20ms;
  send_keys(100, 20ms);
  EXPECT_TRUE(slow.socket.closed);
  EXPECT_EQ(rig.closes(CloseReason::kSlowFilter), 1U);
  EXPECT_EQ(bystander.take_ids().size(), 1U);
}

TEST_F(SlowFilters, VerySlowMatchesCountAlthoughThereArePausesBetweenThem) {
  rig.clock.each_thread_reading = 900ms;
  send_keys(6, 1500ms);
  EXPECT_TRUE(slow.socket.closed);
}

TEST_F(SlowFilters, ALargeSetIsJudgedFromItsFirstMatch) {
  std::string many = "key_filter { type: 201";
  for (int index = 0; index < 1000; ++index) many += fmt::format(" pattern: '.*a.long.ending.{}'", index);
  slow.send_peer_control(many + " }");
  rig.settle();
  rig.clock.each_thread_reading = 2s;
  send_keys(1, 0s);
  EXPECT_TRUE(slow.socket.closed);
}

TEST_F(SlowFilters, SlowMatchesThatAreRareAreLetPass) {
  rig.clock.each_thread_reading = 20ms;
  send_keys(300, 90ms);
  EXPECT_FALSE(slow.socket.closed);
}

TEST_F(SlowFilters, APeerIsNotBlamedWhenTheShardWasPreempted) {
  rig.clock.each_reading = 20ms;
  for (int index = 0; index < 100; ++index) sender.send(keyed(kToAllWorkers, std::to_string(index)));
  while (rig.drops(DropReason::kKeyNotTaken) < 100) rig.step(1);
  rig.clock.each_reading = {};
  rig.settle();
  EXPECT_FALSE(slow.socket.closed);
}

}  // namespace
}  // namespace mx::rig
