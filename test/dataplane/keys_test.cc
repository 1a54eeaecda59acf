// Keys: owners, and the filters with their index, cache and searches in slices.
#include <absl/strings/escaping.h>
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

// Keys that differ only beyond the longest prefix share an entry, which must not hide what a pattern asks of the rest.
TEST(KeyCache, GivesKeysOfOneFamilyWhatRe2Says) {
  const std::vector<std::string> patterns = {"a.*",  "a\\.[^.]+", "a\\.[^\\.]*", "a\\.a",
                                             "aa.+", "[^/]+",     "a/[^/]*",     ""};
  const std::vector<std::string> pieces = {"a", "a", "a", ".", "/", "\n", "\xC3\xA9", "\xC3"};
  Rig rig(kRules);
  Client& sender = rig.join(kClient);
  std::vector<Client*> workers;
  for (const std::string& pattern : patterns) {
    workers.push_back(&rig.join(kWorker, {.welcome = filter(kToAllWorkers, absl::CEscape(pattern))}));
  }
  std::mt19937 random(1);
  std::vector<std::pair<std::uint64_t, std::string>> sent(3000);
  for (auto& [id, key] : sent) {
    for (auto count = random() % 8; count > 0; --count) key += pieces[random() % pieces.size()];
    Message message = make_message(kToAllWorkers, "payload");
    message.set_key(key);
    id = sender.send(message);
  }
  rig.settle();
  for (std::size_t index = 0; index < patterns.size(); ++index) {
    const RE2 expression(patterns[index]);
    Ids expected;
    for (const auto& [id, key] : sent) {
      if (RE2::FullMatch(key, expression)) expected.push_back(id);
    }
    EXPECT_EQ(workers[index]->take_ids(), expected) << patterns[index];
  }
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

// Each reading of the clock takes so long that a slice has time for one match.
class SlowSearches : public testing::Test {
 protected:
  SlowSearches() {
    for (int index = 0; index < 40; ++index) workers.push_back(&join_worker());
    rig.clock.each_reading = 300us;
  }

  Client& join_worker() {
    return rig.join(kWorker, {.welcome = "key_filter { type: 201 pattern: '.*[xy].*' pattern: '.*[0-4].*' }"});
  }
  Ids send_keys(std::initializer_list<const char*> keys, std::size_t payload_bytes = 1) {
    Ids ids;
    for (const char* const key : keys) {
      Message message = keyed(kToAllWorkers, key);
      message.set_message(std::string(payload_bytes, 'p'));
      ids.push_back(sender.send(message));
    }
    return ids;
  }
  void step_shard(int turns) {
    while (turns-- > 0) rig.step(0);
  }

  Rig rig{kRules};
  Client& sender = rig.join(kClient);
  std::vector<Client*> workers;
};

TEST_F(SlowSearches, HoldTheirSenderAndNobodyElse) {
  Client& bystander = rig.join(kClient);
  Client& subscriber = rig.join(kHoarder, {.welcome = filter(kToAllHoarders, "eu.*")});
  const Ids ids = send_keys({"1", "9", "2"});
  const auto behind = sender.send(addressed(*workers.back()));
  step_shard(2);
  const auto passing = bystander.send(keyed(kToAllHoarders, "eu.new"));
  step_shard(2);
  EXPECT_EQ(subscriber.take_ids(), Ids{passing});
  EXPECT_EQ(workers.back()->take_ids(), Ids{});
  rig.settle();
  EXPECT_EQ(workers.front()->take_ids(), (Ids{ids[0], ids[2]}));
  EXPECT_EQ(workers.back()->take_ids(), (Ids{ids[0], ids[2], behind}));
  EXPECT_EQ(rig.all_drops(), 1U);
  EXPECT_EQ(rig.total(&ShardCounters::received_messages), 5U);
}

TEST_F(SlowSearches, TakeTurnsSoThatAShortOneDoesNotWaitForALongOne) {
  Client& other = rig.join(kClient);
  Client* subscriber = nullptr;
  for (int index = 0; index < 4; ++index) subscriber = &rig.join(kHoarder, {.welcome = filter(kToAllHoarders, ".+")});
  send_keys({"1"});
  step_shard(2);
  const auto id = other.send(keyed(kToAllHoarders, "key"));
  step_shard(12);
  EXPECT_EQ(subscriber->take_ids(), Ids{id});
  EXPECT_EQ(workers.back()->take_ids(), Ids{});
}

TEST_F(SlowSearches, EndAlthoughPeersKeepChangingAndGoByWhoIsThereThen) {
  const Ids ids = send_keys({"1"});
  step_shard(10);
  workers[0]->socket.input_ended = true;
  workers[1]->send_peer_control(filter(kToAllWorkers, "other"));
  Client& newcomer = rig.knock(kWorker, {.welcome = filter(kToAllWorkers, "1")});
  Client& restless = *workers[2];
  Ids came;
  for (int round = 0; round < 200 && came.empty(); ++round) {
    restless.send_peer_control(filter(kToAllWorkers, std::to_string(100 + round)));
    for (unsigned actor = 0; actor < rig.actors(); ++actor) {
      if (rig.can_step(actor)) rig.step(actor);
    }
    came = workers[3]->take_ids();
  }
  EXPECT_EQ(came, ids);
  EXPECT_EQ(newcomer.take_ids(), ids);
  EXPECT_EQ(workers[1]->take_ids(), Ids{});
}

TEST_F(SlowSearches, LoseNothingOfASenderThatHasClosed) {
  Ids ids = send_keys({"1"});
  ids = ids + send_keys({"2"}, 300 * kKiB);
  sender.socket.input_ended = true;
  rig.settle();
  EXPECT_EQ(workers[0]->take_ids(), ids);
  EXPECT_TRUE(sender.socket.closed);
}

TEST_F(SlowSearches, ServeOverrideRulesAllTypesAndSearchesForABackend) {
  Client& hoarder = rig.join(kHoarder, {.welcome = filter(kToAllWorkers, ".+")});
  const auto id = sender.send_text("type: 201 key: '1' override_rrules { peer_type: 2 whom: ALL }");
  rig.settle();
  EXPECT_EQ(hoarder.take_ids(), Ids{id});
  EXPECT_EQ(workers.back()->take_ids(), Ids{id});
  Message search = keyed(message_type::kSearch, "2");
  search.set_message(from_text<multiplexer::BackendForPacketSearch>("packet_type: 201").SerializeAsString());
  sender.send(search);
  rig.settle();
  EXPECT_EQ(workers.back()->take(message_type::kSearch).size(), 1U);
}

}  // namespace
}  // namespace mx::rig
