#include "proto/text.h"

#include <gtest/gtest.h>

namespace mx::proto {
namespace {

TEST(Text, LettersOfAnyScriptStay) { EXPECT_EQ(printable("żółw 亀 🐢 \\ \""), "żółw 亀 🐢 \\ \""); }

TEST(Text, ControlCharactersAndBrokenUtf8AreSpelledOut) {
  EXPECT_EQ(printable(std::string_view("a\nb\r\x1B[2J\0\x7F", 10)), R"(a\nb\x0d\x1b[2J\x00\x7f)");
  EXPECT_EQ(printable("\xC2\x9B"), R"(\xc2\x9b)") << "a terminal takes U+009B for an escape";
  EXPECT_EQ(printable("caf\xE9 \xC0\x8A \xED\xA0\x80 \xE2\x82"), R"(caf\xe9 \xc0\x8a \xed\xa0\x80 \xe2\x82)");
}

TEST(Text, EscapedCannotLeaveItsQuotes) { EXPECT_EQ(escaped("\"} \\\n"), R"(\"} \\\\n)"); }

TEST(Text, AQuotedValueIsCutAt200Bytes) {
  const std::string most(200, 'x');
  EXPECT_EQ(in_quotes(most), '"' + most + '"');
  EXPECT_EQ(in_quotes(most + "y"), '"' + most + "\"...");
}

}  // namespace
}  // namespace mx::proto
