// The two frame checksums. Any thread.
#pragma once

#include <cstdint>
#include <string_view>

namespace mx::proto {

enum class Dialect : std::uint8_t {
  kCurrent,  // the low half of XXH3-64
  kLegacy,   // CRC-32
};

std::uint64_t xxh3(std::string_view bytes);
std::uint32_t crc32(std::string_view bytes);

inline std::uint32_t checksum(Dialect dialect, std::string_view body) {
  return dialect == Dialect::kCurrent ? static_cast<std::uint32_t>(xxh3(body)) : crc32(body);
}

}  // namespace mx::proto
