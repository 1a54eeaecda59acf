// Reads one field of any protobuf message, accepting what libprotobuf accepts. Any thread.
#pragma once

#include "proto/bounds.h"
#include "proto/envelope.h"

namespace mx::proto {

enum WireType : std::uint32_t { kVarint, kFixed64, kBytes, kGroupStart, kGroupEnd, kFixed32 };

struct WireField {
  std::uint32_t tag = 0;
  std::uint64_t number = 0;
  std::string_view bytes;
};

// Returns the byte after the field, or null. A group is skipped whole; an end of group is returned as a field.
inline const char* read_field(const char* at, const char* end, WireField& field, int depth = 0) {
  const char* value = read_varint(at, end, field.number);
  field.tag = static_cast<std::uint32_t>(field.number);  // libprotobuf reads five bytes and keeps 32 bits
  if (value == nullptr || value - at > 5 || field.tag < number_tag(1)) return nullptr;
  switch (field.tag & 7) {
    case kVarint:
      return read_varint(value, end, field.number);
    case kBytes:
      return detail::read_bytes(value, end, field.bytes);
    case kFixed64:
      return end - value >= 8 ? value + 8 : nullptr;
    case kFixed32:
      return end - value >= 4 ? value + 4 : nullptr;
    case kGroupStart:
      if (depth == kMaxNesting) return nullptr;
      for (WireField inner; (value = read_field(value, end, inner, depth + 1)) != nullptr;) {
        if ((inner.tag & 7) == kGroupEnd) return inner.tag == field.tag + 1 ? value : nullptr;
      }
      return nullptr;
    case kGroupEnd:
      return value;
    default:
      return nullptr;
  }
}

}  // namespace mx::proto
