#include "proto/rules.h"

#include <gtest/gtest.h>

#include "proto/bounds.h"

namespace mx::proto {
namespace {

const std::string kPeerLine = "peer { type: 101 name: \"A\" }\n";

std::string refusal_of(const std::string& text) {
  try {
    parse_rules(text, "my.rules");
    return "accepted";
  } catch (const RulesError& error) {
    return error.what();
  }
}

TEST(Rules, PeerNamesBecomeNumbersWhereverTheyAreDefined) {
  const RulesFile file =
      parse_rules("type { type: 101 name: 'T' to { peer: 'A' } to { peer: 'ALL_TYPES' } }\n" + kPeerLine, "");
  EXPECT_EQ(file.rules.type(0).to(0).peer_type(), 101U);
  EXPECT_EQ(file.rules.type(0).to(1).peer_type(), 2U);
}

TEST(Rules, TheFingerprintIsTheCrcOfTheBytesInEightDigits) {
  EXPECT_EQ(rules_fingerprint("123456789"), "cbf43926");
  EXPECT_EQ(rules_fingerprint(""), "00000000");
}

TEST(Rules, AByteOrderMarkCrlfAndCommentsChangeNothing) {
  const std::string plain = parse_rules(kPeerLine, "").rules.DebugString();
  for (const char* const text :
       {"\xEF\xBB\xBFpeer { type: 101 name: \"A\" }", "# żółw\r\npeer {\r\n\ttype: 101\r\n\tname: \"A\"\r\n}\r\n",
        "peer { type: 101 name: \"A\" } # caf\xE9"}) {
    EXPECT_EQ(parse_rules(text, "").rules.DebugString(), plain) << text;
  }
}

TEST(Rules, AMistakeIsNamedWithItsLine) {
  for (const auto& [line, cause] : std::initializer_list<std::pair<std::string, const char*>>{
           {"peer { typo: 1 }", "no field named \"typo\""},
           {"peer { name: 'B' }", "has no `type` number"},
           {"type { type: 101 }", "has no `name`"},
           {"peer { type: 101 name: 'B' }", "peer number 101 is already used on line 1"},
           {"peer { type: 102 name: 'A' }", "peer name \"A\" is already used on line 1"},
           {"type { type: 101 name: 'T' } type { type: 101 name: 'U' }", "type number 101 is already used"},
           {"type { type: 101 name: 'T' to { peer: 'B\\n' } }", "routes to \"B\\n\", which no peer entry defines"},
           {"type { type: 101 name: 'T' to { peer_type: 7 } }", "routes to peer type 7"},
           {"type { type: 101 name: 'T' to { peer: 'A' peer_type: 7 } }", "disagree"},
           {"type { type: 101 name: 'T' to { whom: ALL } }", "names no `peer`"},
           {"type { type: 101 name: 'T' to { peer: 'A' partitions: 4 } }", "needs `whom: OWNER`"},
           {"type { type: 101 name: 'T' to { peer: 'A' whom: OWNER partitions: 0 } }", "from 1 to 65536"},
           {"peer { type: 102 name: 'B' max_wait_seconds: nan }", "max_wait_seconds must be"},
           {"peer { type: 102 name: 'B' allow_from: ['::1', '10.0.0.0/33'] }", "\"10.0.0.0/33\" is no CIDR block"},
           {"peer {\u00A0type: 102 name: 'B' }", "no-break space"},
           {"peer { type: 102 name: \u201CB\u201D }", "curly quote"},
           {"peer { type: 102 name: 'B' may_send: 'T' }", "may_send names \"T\""},
           {"peer { type: 102 name: 'B' max_messages_per_second: 0 }", "max_messages_per_second must be"},
           {"peer { type: 102 name: 'B' max_bytes_per_second: inf }", "max_bytes_per_second must be"},
           {"type { type: 101 name: 'T' max_age_seconds: 0 }", "max_age_seconds must be"},
           {"type { type: 101 name: 'T' max_age_seconds: nan }", "max_age_seconds must be"},
           {"type { type: 1 name: 'T' max_age_seconds: 1 }", "not for the protocol's types"},
           {"type { type: 101 name: 'T' retain_bytes: 9 }", "needs `retain: true`"},
           {"type { type: 101 name: 'T' retain: true retain_bytes: 0 }", "must not be 0"},
           {"type { type: 101 name: 'T' retain: true to { peer: 'A' } }", "needs a rule with `whom: ALL`"},
           {"type { type: 101 name: 'T' to { peer: 'A' } to { peer: 'A' latest: true } }", "the only one"},
           {"type { type: 101 name: 'T' to { peer: 'ALL_TYPES' } to { peer: 'A' latest: true } }", "the only one"},
           {std::string("#\0", 2), "not UTF-8"},
       }) {
    const std::string refusal = refusal_of(kPeerLine + line);
    EXPECT_TRUE(refusal.starts_with("my.rules:2: ") && refusal.find(cause) != std::string::npos) << refusal;
  }
}

TEST(Rules, AnEmptyAccessListIsWarnedOf) {
  for (const std::string field : {"allow_from", "token_sha256", "may_send"}) {
    const auto warnings = parse_rules(kPeerLine + "peer { type: 102 name: 'B' " + field + ": [] }", "f").warnings;
    EXPECT_EQ(warnings, std::vector{"f:2: the empty " + field + " of B limits nothing, as if it were left out"});
  }
  EXPECT_TRUE(parse_rules("peer { type: 102 name: 'B' allow_from: [] allow_from: '::1' }", "f").warnings.empty());
}

TEST(Rules, ATokenPutWhereItsDigestBelongsIsNotShown) {
  EXPECT_EQ(refusal_of("peer { type: 101 name: 'A' token_sha256: 'hunter2' }"),
            "my.rules:1: token_sha256 must be the 64 hex digits that sha256sum prints");
}

TEST(Rules, AFileThatIsEmptyTooLargeOrEndsLinesWithCrAloneIsRefused) {
  EXPECT_NE(refusal_of("").find("defines no peer type"), std::string::npos);
  EXPECT_NE(refusal_of(kPeerLine + std::string(kMaxRulesFileBytes, ' ')).find("limit of 16 MiB"), std::string::npos);
  EXPECT_NE(refusal_of("peer { type: 101 name: 'A' }\r# note\rpeer {}").find("carriage return"), std::string::npos);
}

}  // namespace
}  // namespace mx::proto
