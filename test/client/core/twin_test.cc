// Holds the recognition of a stream's like bodies to the parser.
#include "client/core/twin.h"

#include "client/core/ids.h"
#include "test/client/core/support.h"

namespace core_test {
namespace {

TEST(Twin, WhateverByteDiffersItMatchesOnlyWhatTheParserReadsAlike) {
  for (const std::uint32_t type : {100U, 301U, UINT32_MAX}) {
    for (const bool has_key : {false, true}) {
      const std::string payload(type == 100 ? 3 : 130, 'p');
      const mx::proto::Envelope sent{.id = core::id_for(type),
                                     .sender = core::id_for(1),
                                     .message = payload,
                                     .key = has_key ? "key" : "",
                                     .type = type,
                                     .has_key = has_key};
      std::string first(mx::proto::envelope_bytes(sent), '\0');
      mx::proto::write_envelope(first.data(), sent);
      mx::proto::EnvelopeParser parser;
      mx::proto::Envelope leader;
      ASSERT_TRUE(parser.read(first, leader));
      core::Twin twin;
      twin.learn(first, leader);

      std::size_t matches = 0;
      for (std::size_t bit = 0; bit < 8 * first.size(); ++bit) {
        std::string body = first;
        body[bit / 8] = static_cast<char>(body[bit / 8] ^ 1 << bit % 8);
        mx::proto::Envelope matched = leader, parsed;
        if (!twin.match(body, matched)) continue;
        ++matches;
        ASSERT_TRUE(parser.read(body, parsed)) << bit;
        const auto fields = [](const mx::proto::Envelope& of) {
          return std::tuple(of.id, of.sender, of.type, of.message, of.key);
        };
        EXPECT_EQ(fields(matched), fields(parsed)) << bit;
        EXPECT_TRUE(!has_key || matched.key.data() == parsed.key.data()) << bit;
      }
      EXPECT_EQ(matches, 63 + 8 * payload.size());  // the bits of the id and of the payload
    }
  }
}

}  // namespace
}  // namespace core_test
