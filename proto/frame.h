// The frame: a little-endian length and checksum, then the body. Any thread.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "proto/checksum.h"

namespace mx::proto {

static_assert(std::endian::native == std::endian::little, "headers and varints are loaded as little-endian words");

inline constexpr std::size_t kHeaderBytes = 8;

struct FrameHeader {
  std::uint32_t body_bytes;
  std::uint32_t checksum;
};

inline FrameHeader read_header(const char* frame) {
  FrameHeader header;
  std::memcpy(&header, frame, kHeaderBytes);
  return header;
}

// Writes the header of a frame whose body already follows it.
inline void seal_frame(char* frame, std::size_t body_bytes, Dialect dialect) {
  const FrameHeader header{static_cast<std::uint32_t>(body_bytes),
                           checksum(dialect, {frame + kHeaderBytes, body_bytes})};
  std::memcpy(frame, &header, kHeaderBytes);
}

std::string make_frame(std::string_view body, Dialect dialect = Dialect::kCurrent);

}  // namespace mx::proto
