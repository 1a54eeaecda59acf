// Streams of varint-length-prefixed messages: recordings and binary logs. Any thread.
#pragma once

#include <google/protobuf/io/zero_copy_stream.h>
#include <google/protobuf/message_lite.h>

#include <string>

namespace mx::proto {

enum class ReadResult {
  kMessage,
  kEnd,      // the stream ends between two messages
  kTorn,     // it ends inside one
  kCorrupt,  // the bytes are no such message
};

// After kMessage, `stream.ByteCount()` is the offset of the next one.
ReadResult read_delimited(google::protobuf::io::ZeroCopyInputStream& stream, google::protobuf::MessageLite& message);

void append_delimited(std::string& stream, const google::protobuf::MessageLite& message);

}  // namespace mx::proto
