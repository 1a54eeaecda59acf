// Protobuf varints, for the hot paths that cannot afford libprotobuf. Any thread.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace mx::proto {

inline constexpr std::ptrdiff_t kMaxVarintBytes = 10;

// Returns the byte after the varint, or null when it passes `end` or ten bytes.
[[gnu::always_inline]] inline const char* read_varint(const char* at, const char* end, std::uint64_t& value) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(at);
  if (end - at >= kMaxVarintBytes) [[likely]] {
    if (bytes[0] < 0x80) {
      value = bytes[0];
      return at + 1;
    }
    if (bytes[1] < 0x80) {
      value = (bytes[0] & 0x7FU) | static_cast<std::uint64_t>(bytes[1]) << 7;
      return at + 2;
    }
    // Ids are random, so nine or ten bytes long: take a word, and choose between the two without a branch.
    std::uint64_t word;
    std::memcpy(&word, at, sizeof word);
    const std::uint64_t stops = ~word & 0x8080808080808080;
    word &= (stops ^ (stops - 1)) & 0x7F7F7F7F7F7F7F7F;
    word = (word & 0x007F007F007F007F) | (word & 0x7F007F007F007F00) >> 1;
    word = (word & 0x00003FFF00003FFF) | (word & 0x3FFF00003FFF0000) >> 2;
    word = (word & 0x000000000FFFFFFF) | (word & 0x0FFFFFFF00000000) >> 4;
    if (stops != 0) {
      value = word;
      return at + std::countr_zero(stops) / 8 + 1;
    }
    const std::uint64_t has_tenth = bytes[8] >> 7;
    if ((bytes[8] & bytes[9]) >= 0x80) return nullptr;
    value = word | static_cast<std::uint64_t>(bytes[8] & 0x7FU) << 56 | (bytes[9] & has_tenth) << 63;
    return at + 9 + has_tenth;
  }
  value = 0;
  for (std::ptrdiff_t index = 0; index < end - at; ++index) {
    value |= static_cast<std::uint64_t>(bytes[index] & 0x7FU) << (7 * index);
    if (bytes[index] < 0x80) return at + index + 1;
  }
  return nullptr;
}

constexpr std::size_t varint_bytes(std::uint64_t value) { return (std::bit_width(value | 1) + 6) / 7; }

inline char* write_varint(char* at, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) *at++ = static_cast<char>(value | 0x80);
  *at++ = static_cast<char>(value);
  return at;
}

constexpr std::uint32_t number_tag(std::uint32_t field) { return field << 3; }
constexpr std::uint32_t bytes_tag(std::uint32_t field) { return field << 3 | 2; }

constexpr std::size_t number_field_bytes(std::uint32_t field, std::uint64_t value) {
  return varint_bytes(number_tag(field)) + varint_bytes(value);
}

constexpr std::size_t bytes_field_bytes(std::uint32_t field, std::size_t size) {
  return varint_bytes(bytes_tag(field)) + varint_bytes(size) + size;
}

inline char* write_number_field(char* at, std::uint32_t field, std::uint64_t value) {
  return write_varint(write_varint(at, number_tag(field)), value);
}

inline char* write_bytes_field(char* at, std::uint32_t field, std::string_view bytes) {
  at = write_varint(write_varint(at, bytes_tag(field)), bytes.size());
  return at + bytes.copy(at, bytes.size());
}

}  // namespace mx::proto
