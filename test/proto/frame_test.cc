#include "proto/frame.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <gtest/gtest.h>
#include <xxhash.h>

#include "multiplexer/Multiplexer.pb.h"
#include "proto/delimited.h"

namespace mx::proto {
namespace {

using namespace std::string_literals;

TEST(Frame, HasTheProtocolsCheckValueInEachDialect) {
  EXPECT_EQ(make_frame("123456789"), "\x09\0\0\0\xFF\x7D\xA1\x67"s + "123456789");
  EXPECT_EQ(make_frame("123456789", Dialect::kLegacy), "\x09\0\0\0\x26\x39\xF4\xCB"s + "123456789");
}

TEST(Checksum, WideInstructionsGiveThePlainResultAtAnySizeAndAlignment) {
  std::string bytes;
  while (bytes.size() < 70'000) bytes += std::to_string(bytes.size());
  for (std::size_t size = 0; size < 66'000; size += 1 + size / 64) {
    const std::string_view piece = std::string_view(bytes).substr(size % 64, size);
    ASSERT_EQ(xxh3(piece), XXH3_64bits(piece.data(), piece.size())) << size;
  }
}

std::vector<ReadResult> read_all(std::string_view bytes) {
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()), /*block_size=*/3);
  multiplexer::KeyFilter message;
  std::vector<ReadResult> results{read_delimited(stream, message)};
  while (results.back() == ReadResult::kMessage) results.push_back(read_delimited(stream, message));
  return results;
}

TEST(Delimited, TellsTheEndFromATornOrCorruptStream) {
  multiplexer::KeyFilter message;
  message.set_type(101);
  message.add_pattern(std::string(200, 'x'));
  std::string one;
  append_delimited(one, message);
  EXPECT_EQ(read_all(one + one), (std::vector{ReadResult::kMessage, ReadResult::kMessage, ReadResult::kEnd}));
  for (std::size_t size = 1; size < one.size(); ++size) {
    EXPECT_EQ(read_all(one + one.substr(0, size)), (std::vector{ReadResult::kMessage, ReadResult::kTorn})) << size;
  }
  for (const std::string& bad :
       {"\0"s, "\xFF\xFF\xFF\xFF\x07"s, "\x80\x80\x80\x80\x80\x01"s, "\x01\xFF"s, "\x02\x12\0"s}) {
    EXPECT_EQ(read_all(bad), std::vector{ReadResult::kCorrupt}) << ::testing::PrintToString(bad);
  }
}

}  // namespace
}  // namespace mx::proto
