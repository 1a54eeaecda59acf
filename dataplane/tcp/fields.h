// Reads and writes header fields in place. Any thread.
#pragma once

#include <endian.h>

#include <cstdint>
#include <cstring>
#include <string_view>

namespace mx::tcp {

// Offsets in a frame that carries TCP, and whose IP header has no options.
namespace field {
inline constexpr std::size_t kIpLength = 16;
inline constexpr std::size_t kIpFragment = 20;
inline constexpr std::size_t kIpChecksum = 24;
inline constexpr std::size_t kIpSource = 26;
inline constexpr std::size_t kIpDestination = 30;
inline constexpr std::size_t kTcpHeader = 34;
inline constexpr std::size_t kTcpSequence = 38;
inline constexpr std::size_t kTcpAcknowledgment = 42;
inline constexpr std::size_t kTcpFlags = 47;
inline constexpr std::size_t kTcpChecksum = 50;
inline constexpr std::size_t kTcpOptions = 54;
}  // namespace field

template <typename Value>
Value load(std::string_view bytes, std::size_t at) {
  Value value;
  std::memcpy(&value, bytes.data() + at, sizeof value);
  return value;
}

inline std::uint8_t load8(std::string_view bytes, std::size_t at) { return load<std::uint8_t>(bytes, at); }
inline std::uint16_t load16(std::string_view bytes, std::size_t at) { return be16toh(load<std::uint16_t>(bytes, at)); }
inline std::uint32_t load32(std::string_view bytes, std::size_t at) { return be32toh(load<std::uint32_t>(bytes, at)); }

inline void store16(char* to, std::uint16_t value) {
  value = htobe16(value);
  std::memcpy(to, &value, sizeof value);
}

inline void store32(char* to, std::uint32_t value) {
  value = htobe32(value);
  std::memcpy(to, &value, sizeof value);
}

}  // namespace mx::tcp
