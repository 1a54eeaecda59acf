// The Internet checksum, a vector at a time. Any thread.
#include "dataplane/tcp/checksum.h"

#include <endian.h>

#include <cstring>

namespace mx::tcp {
namespace {

// Adds up little-endian 32-bit words, which folds to the byte-swapped sum of the 16-bit ones (RFC 1071 2 (B), (C)).
template <bool kCopies>
[[gnu::always_inline]] inline std::uint64_t sum_words(const char* data, std::size_t size, char* to) {
  static_assert(__BYTE_ORDER == __LITTLE_ENDIAN);
  using Lanes = std::uint64_t __attribute__((vector_size(32)));
  std::size_t at = 0;
  const auto take = [&](auto& value) __attribute__((always_inline)) {
    std::memcpy(&value, data + at, sizeof value);
    if constexpr (kCopies) std::memcpy(to + at, &value, sizeof value);
    at += sizeof value;
  };
  // `whole` may wrap: taking the high halves out of it afterwards leaves the exact sum of the low halves.
  Lanes whole{};
  Lanes high{};
#pragma GCC unroll 2
  for (std::size_t count = size / sizeof(Lanes); count > 0; --count) {
    Lanes words;
    take(words);
    whole += words;
    high += words >> 32U;
  }
  const Lanes lanes = whole - (high << 32U) + high;
  std::uint64_t sum = lanes[0] + lanes[1] + lanes[2] + lanes[3];
  for (std::uint32_t word = 0; size - at >= sizeof word; sum += word) take(word);
  for (std::uint8_t byte = 0; at < size; sum += std::uint64_t{byte} << (at % 2 == 0 ? 8 : 0)) take(byte);
  return sum;
}

#ifdef __x86_64__
template <bool kCopies>
[[gnu::target("avx2")]] std::uint64_t sum_words_avx2(const char* data, std::size_t size, char* to) {
  return sum_words<kCopies>(data, size, to);
}
#endif

template <bool kCopies>
std::uint64_t sum_bytes(std::string_view bytes, char* to) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    return sum_words_avx2<kCopies>(bytes.data(), bytes.size(), to);
  }
#endif
  return sum_words<kCopies>(bytes.data(), bytes.size(), to);
}

}  // namespace

void Checksum::add(std::string_view bytes) {
  add_piece(__builtin_bswap16(fold(sum_bytes<false>(bytes, nullptr))), bytes.size() % 2 == 1);
}

void Checksum::add_copying(std::string_view bytes, char* to) {
  add_piece(__builtin_bswap16(fold(sum_bytes<true>(bytes, to))), bytes.size() % 2 == 1);
}

}  // namespace mx::tcp
