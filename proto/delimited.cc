#include "proto/delimited.h"

#include <google/protobuf/io/coded_stream.h>

#include "proto/bounds.h"
#include "proto/varint.h"

namespace mx::proto {

ReadResult read_delimited(google::protobuf::io::ZeroCopyInputStream& stream, google::protobuf::MessageLite& message) {
  constexpr std::size_t kMaxRecordBytes = kMaxMessageBytes + 4 * kKiB;
  google::protobuf::io::CodedInputStream input(&stream);
  std::uint64_t size = 0;
  std::uint8_t byte = 0x80;
  for (int shift = 0; byte >= 0x80; shift += 7) {
    if (shift > 28) return ReadResult::kCorrupt;
    if (!input.ReadRaw(&byte, 1)) return shift == 0 ? ReadResult::kEnd : ReadResult::kTorn;
    size |= static_cast<std::uint64_t>(byte & 0x7F) << shift;
  }
  if (size == 0 || size > kMaxRecordBytes) return ReadResult::kCorrupt;
  std::string bytes;
  if (!input.ReadString(&bytes, static_cast<int>(size))) return ReadResult::kTorn;
  return message.ParsePartialFromString(bytes) && message.IsInitialized() ? ReadResult::kMessage : ReadResult::kCorrupt;
}

void append_delimited(std::string& stream, const google::protobuf::MessageLite& message) {
  char prefix[kMaxVarintBytes];
  stream.append(prefix, write_varint(prefix, message.ByteSizeLong()));
  message.AppendToString(&stream);
}

}  // namespace mx::proto
