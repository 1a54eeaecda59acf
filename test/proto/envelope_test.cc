#include "proto/envelope.h"

#include <gtest/gtest.h>

#include <map>

#include "multiplexer/Multiplexer.pb.h"
#include "proto/batch.h"
#include "proto/bounds.h"
#include "test/proto/inputs.h"
#include "test/proto/reference.h"

namespace mx::proto::testing {
namespace {

constexpr int kSeeds = 10'000;

// Counts each result. The copy is of the exact size, so that ASan sees a read beyond it.
template <typename Result>
std::map<Result, int> compare_on_seeds(std::string (Inputs::*generate)(), Result (*compare)(std::string_view)) {
  std::map<Result, int> results;
  for (int seed = 0; seed < kSeeds && !::testing::Test::HasFailure(); ++seed) {
    Inputs inputs(seed);
    const std::string generated = (inputs.*generate)();
    for (const std::string& bytes : {generated, inputs.mutated(generated), inputs.mutated(generated)}) {
      const std::vector<char> copy(bytes.begin(), bytes.end());
      EXPECT_NO_THROW(++results[compare({copy.data(), copy.size()})])
          << "seed " << seed << ": " << ::testing::PrintToString(bytes);
    }
  }
  return results;
}

std::string repeated(std::string_view piece, std::size_t times) {
  std::string text;
  while (times-- > 0) text += piece;
  return text;
}

const std::string kType = "\x20\x65";

TEST(Envelope, AgreesWithLibprotobufOnGeneratedAndMutatedBodies) {
  auto verdicts = compare_on_seeds(&Inputs::envelope, compare_envelope);
  for (const Verdict verdict : {Verdict::kInvalid, Verdict::kScanned, Verdict::kParsed}) {
    EXPECT_GT(verdicts[verdict], kSeeds / 10);
  }
}

TEST(Envelope, WhatLibprotobufWritesTakesTheScan) {
  multiplexer::MultiplexerMessage message;
  message.set_type(UINT32_MAX);
  message.set_key("");
  for (int bits = 0; bits < 64; ++bits) {
    message.set_id(std::uint64_t{1} << bits);
    message.set_sender(UINT64_MAX >> bits);
    message.set_references(UINT64_MAX >> bits);  // near the end, where a word cannot be loaded
    EXPECT_EQ(compare_envelope(message.SerializeAsString()), Verdict::kScanned) << bits;
  }
}

TEST(Envelope, GroupsNestAsDeepAsLibprotobufAllows) {
  const auto nested = [](std::size_t depth) { return kType + repeated("\x6B", depth) + repeated("\x6C", depth); };
  EXPECT_NE(compare_envelope(nested(kMaxNesting)), Verdict::kInvalid);
  EXPECT_EQ(compare_envelope(nested(kMaxNesting + 1)), Verdict::kInvalid);
  EXPECT_EQ(compare_envelope(nested(1'000'000)), Verdict::kInvalid);
}

TEST(Envelope, OverrideRulesBeyondTheLimitAreFlaggedAndNotBuilt) {
  EnvelopeParser parser;
  for (const std::size_t count : {kMaxOverrideRules + 1, kMaxOverrideRules}) {
    Envelope envelope;
    ASSERT_TRUE(parser.read(kType + repeated("\xA2\x01\x02\x08\x65", count), envelope));
    EXPECT_EQ(envelope.override_rules_over_limit, count > kMaxOverrideRules);
    EXPECT_EQ(parser.parsed().override_rrules_size(), static_cast<int>(kMaxOverrideRules));
  }
}

TEST(EnvelopeShape, WhatMatchesDiffersOnlyInIdPayloadAndKey) {
  int matches = 0;
  for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    Inputs inputs(seed);
    const std::string first = inputs.envelope();
    for (int attempt = 0; attempt < 10; ++attempt) {
      const std::string second = inputs.mutated(first);
      EXPECT_NO_THROW(matches += compare_shape(first, second) && first != second ? 1 : 0) << "seed " << seed;
    }
  }
  EXPECT_GT(matches, kSeeds / 50);
}

TEST(EnvelopeShape, TakesOtherLengthsButNoIdThatALaterOneOverrides) {
  const std::string rest = kType + "\x2A\x01m\x4A\x01k";
  EXPECT_TRUE(compare_shape("\x08\x01" + rest, "\x08\x81\x01" + kType + "\x2A\x02mm\x4A\x03kkk"));
  for (const std::size_t more_ids : {1, 256}) {
    const std::string tail = rest + repeated("\x08\x07", more_ids);
    EXPECT_FALSE(compare_shape("\x08\x01" + tail, "\x08\x02" + tail)) << more_ids;
  }
}

TEST(EnvelopeShape, TakesAnIdOfUpToTenBytesAndAPayloadThatEndsWithTheBody) {
  const auto body = [](std::size_t id_bytes, char declared_bytes) {
    return "\x08" + repeated("\x81", id_bytes - 1) + "\x01" + kType + '\x2A' + declared_bytes + "payload";
  };
  for (std::size_t id_bytes = 1; id_bytes <= 11; ++id_bytes) {
    EXPECT_EQ(compare_shape(body(9, 7), body(id_bytes, 7)), id_bytes <= 10) << id_bytes;
  }
  EXPECT_FALSE(compare_shape(body(9, 7), body(9, 6)));
  EXPECT_FALSE(compare_shape(body(9, 7), body(9, 8)));
}

TEST(Batch, AgreesWithLibprotobufOnGeneratedAndMutatedBatches) {
  auto valid = compare_on_seeds(&Inputs::batch, compare_batch);
  EXPECT_GT(std::min(valid[true], valid[false]), kSeeds / 10);
}

TEST(Batch, HoldsAtMost1024Records) {
  EXPECT_TRUE(compare_batch(repeated("\x0A\x01x", 1024)));
  EXPECT_FALSE(compare_batch(repeated("\x0A\x01x", 1025)));
}

TEST(Batch, TakesOnlyPlainEventsOfItsTypeAndKey) {
  const Envelope batch{.key = "k", .type = 101, .has_key = true, .has_batch = true};
  EXPECT_TRUE(belongs_in_batch({.id = 1, .message = "m", .key = "k", .type = 101, .has_key = true}, batch));
  for (const Envelope& record : std::initializer_list<Envelope>{
           {.key = "k", .type = 102, .has_key = true},
           {.key = "other", .type = 101, .has_key = true},
           {.type = 101},
           {.to = 1, .key = "k", .type = 101, .has_key = true},
           {.references = 1, .key = "k", .type = 101, .has_key = true},
           {.key = "k", .type = 101, .has_key = true, .has_batch = true},
           {.key = "k", .type = 101, .has_key = true, .has_override_rules = true},
           {.key = "k", .type = 101, .has_key = true, .report_delivery_error = true},
       }) {
    EXPECT_FALSE(belongs_in_batch(record, batch));
  }
  EXPECT_FALSE(belongs_in_batch({.type = 101, .has_key = true}, {.type = 101})) << "an empty key is a key";
}

}  // namespace
}  // namespace mx::proto::testing
