// Key patterns: what they match, which are refused, what they are charged, and whom the index asks.
#include <fmt/core.h>
#include <malloc.h>
#include <re2/re2.h>

#include <random>

#include "dataplane/routing/peer_table.h"
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

using dataplane::KeyFilters;

class Patterns : public testing::Test {
 protected:
  std::shared_ptr<KeyFilters> compile(const std::vector<std::string>& patterns) {
    dataplane::WireFilters wire;
    wire.Add()->set_type(kToAllWorkers);
    for (const std::string& pattern : patterns) wire[0].add_pattern(pattern);
    return std::make_shared<KeyFilters>(wire, limits);
  }

  // Empty when they are taken.
  std::string refusal(const std::vector<std::string>& patterns) {
    try {
      compile(patterns);
      return "";
    } catch (const dataplane::FilterRefused& refusal) {
      return refusal.what();
    }
  }

  bool takes(const KeyFilters& filters, std::string_view key) {
    dataplane::MatchAllowance allowance(clock, 1s);
    std::size_t tried = 0;
    return filters.all().front().takes(key, tried, allowance).value();
  }

  // `form` with each number in it.
  static std::vector<std::string> numbered(const char* form, int count, int first = 0) {
    std::vector<std::string> patterns;
    for (int number = first; number < first + count; ++number)
      patterns.push_back(fmt::format(fmt::runtime(form), number));
    return patterns;
  }

  FakeClock clock;
  dataplane::FilterLimits limits{clock};
};

TEST_F(Patterns, AgreeWithRe2OnRandomOnes) {
  const std::vector<std::string> pieces = {
      "a",   "a",   "b",    "b",   "1",    "\\.",    ".",     ".*",        "*",     "?",    "+",    "|",
      "(",   ")",   "(?:",  "{0}", "{01}", "{1,2}",  "{",     "}",         ",",     "(?i)", "(?s)", "(?i:",
      "\\Q", "\\E", "[ab]", "[",   "]",    "\\Q\\E", "-",     "[:alpha:]", "é",     "\xC3", "^",    "$",
      "\\b", "\\B", "\\",   "\\z", "\\C",  "\\d",    "\\x61", "\\x{61}",   "\\141", "\\pN", "(?m)", "(?P<a>"};
  std::vector<std::string> keys = {""};
  for (std::size_t index = 0; keys.size() < 259; ++index) {
    for (const char* const end : {"a", "b", "A", ".", "é", "1"}) keys.push_back(keys[index] + end);
  }
  keys.insert(keys.end(), {"\n", "a\n", "a\nb", "\xC3", "a\xFF", "a{01}", "{", "}", "]", "a]", "-", ",", "a|b", "a$"});
  std::mt19937 random(1);
  std::size_t matches = 0;
  for (int round = 0; round < 6000; ++round) {
    std::string pattern;
    for (std::size_t count = random() % 7; count > 0; --count) {
      pattern += pieces[random() % (random() % 3 == 0 ? 8 : pieces.size())];
    }
    const RE2 reference(pattern, RE2::Quiet);
    ASSERT_EQ(refusal({pattern}).empty(), reference.ok()) << pattern;
    if (!reference.ok()) continue;
    const auto filters = compile({pattern});
    for (const std::string& key : keys) {
      const bool expected = RE2::FullMatch(key, reference);
      matches += expected ? 1 : 0;
      ASSERT_EQ(takes(*filters, key), expected) << pattern << " on " << key;
    }
  }
  EXPECT_GT(matches, 6000U);
}

TEST_F(Patterns, OrdinaryOnesAreTaken) {
  const std::pair<std::string, std::string> matching[] = {
      {R"(.*\.eu)", "orders.eu"},
      {R"(orders\.(eu|us)\..*)", "orders.us.17"},
      {R"([A-Z]{1,5}\.N)", "IBM.N"},
      {R"(^[^.]+\.device7\.[^.]+$)", "hall.device7.heat"},
      {R"(.*-[0-9a-f]{64})", "blob-" + std::string(64, 'f')},
      {R"(.*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}.*)", "x123e4567-e89b-12d3-a456-426614174000"},
      {R"([a-z]{1,63}(\.[a-z]{1,63}){1,2})", "www.example.org"},
      {R"((?i).*(error|warning|fatal).*)", "a Fatal one"},
      {R"([\pL\d]{1,32}\.\pL+)", "Zürich1.東京"},
      {R"(.{0,256})", std::string(256, 'k')},
      {R"(\Qa.b\E.*)", "a.b.c"},
  };
  for (const auto& [pattern, key] : matching) {
    ASSERT_EQ(refusal({pattern}), "");
    EXPECT_TRUE(takes(*compile({pattern}), key)) << pattern;
  }
}

TEST_F(Patterns, ALargeOneIsRefusedBeforeItIsExpanded) {
  std::string pattern;
  for (int copy = 0; copy < 63; ++copy) pattern += "a{1,999}b{1,999}";
  for (const std::string& large : {pattern, "(?:" + pattern + ")|x", std::string("(abcde){1000}"),
                                   std::string(R"([(](abcde)\Q\E{1000}[)])"), std::string(R"(\pL{999}\pN{999})")}) {
    EXPECT_NE(refusal({large}).find("it is too large"), std::string::npos) << large;
  }
}

TEST_F(Patterns, ASlowOneIsRefused) {
  for (const char* const slow : {".*a.{200}x1", "(.*a.{20}){10}", "x|.+a[ab]{150}", ".{0,250}.{0,250}", "(a?){250}"}) {
    EXPECT_NE(refusal({slow}).find("it is too slow to match"), std::string::npos) << slow;
  }
}

TEST_F(Patterns, CompilingEndsAtItsLimitsOfTimeAndMemory) {
  const std::vector<std::string> patterns = numbered("[ab]{}[cd]", 100);
  limits.memory_bytes = 200 * kKiB;
  EXPECT_NE(refusal(patterns).find("they may take 200 KiB"), std::string::npos);
  EXPECT_NE(refusal(numbered("plain{}", 2000)).find("they may take 200 KiB"), std::string::npos);
  limits.memory_bytes = 128 * kMiB;
  EXPECT_EQ(refusal(patterns), "");
  clock.each_thread_reading = 20ms;
  EXPECT_NE(refusal(patterns).find("1000 ms to compile"), std::string::npos);
}

TEST_F(Patterns, PrefixesAreChargedLikePlainText) {
  EXPECT_LT(compile({R"(orders\.17\..*)"})->memory_bytes(), kKiB);
  EXPECT_LT(compile(numbered(R"(orders\.{}\.[^.]+)", 10'000))->memory_bytes(), 2 * kMiB);
}

TEST_F(Patterns, NoKeysMakeThemGrowBeyondTheirCharge) {
  const auto heap_bytes = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  std::mt19937 random(1);
  compile({R"((?i)\pL+)"});  // RE2's own tables
  for (const char* const form : {".*a.{{12}}{}.*", ".*a[ab]{{60}}{}?", R"(\pL{{1,4}}{}?.*b\pL{{3}})", "[ab]{}?.+"}) {
    const std::size_t before = heap_bytes();
    const auto filters = compile(numbered(form, 8));
    if (heap_bytes() == before) GTEST_SKIP() << "this allocator does not answer mallinfo2()";
    for (int round = 0; round < 100; ++round) {
      std::string key = "01234567";
      while (key.size() < 200) key.insert(0, random() % 2 == 0 ? "a" : "b");
      takes(*filters, key + "\n");
      ASSERT_LE(heap_bytes(), before + filters->memory_bytes()) << form;
    }
  }
}

TEST_F(Patterns, TheIndexAsksOnlyPeersWithTheKeysTextHoweverManyPatternsEachHas) {
  for (const char* const form : {R"(key\.{}\.end)", R"(key\.{}\..*)", R"(.*\.{}\.end)"}) {
    dataplane::PeerTable peers;
    std::vector<dataplane::Peer*> added;
    int first = 0;
    for (const int count : {1, 65, 65, 9000, 65}) {
      const std::vector<std::string> patterns = numbered(form, count, std::exchange(first, first + count));
      added.push_back(&peers.add({.id = added.size() + 1, .filters = compile(patterns)}));
    }
    peers.remove(*added[3]);
    dataplane::PeerGroup& group = *peers.group(dataplane::kUnknownPeerType);
    dataplane::KeySearch search;
    dataplane::MatchAllowance allowance(clock, 1s);
    ASSERT_TRUE(
        group.key_index(kToAllWorkers)->find("key.100.end", group.members(), group.version(), search, allowance));
    EXPECT_EQ(search.candidates, std::vector{added[2]}) << form;
    EXPECT_EQ(search.subscribers, std::vector{added[2]}) << form;
  }
}

}  // namespace
}  // namespace mx::rig
