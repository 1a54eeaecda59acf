// The Internet checksum, a vector at a time. Any thread.
#include "dataplane/tcp/checksum.h"

#include <endian.h>
#include <netinet/in.h>

#include <cstring>

namespace mx::tcp {
namespace {

std::uint16_t fold(std::uint64_t sum) {
  sum = (sum & 0xffffffffU) + (sum >> 32U);
  sum = (sum & 0xffffU) + (sum >> 16U);
  sum = (sum & 0xffffU) + (sum >> 16U);
  return static_cast<std::uint16_t>((sum & 0xffffU) + (sum >> 16U));
}

// Adds up little-endian 32-bit words, which folds to the byte-swapped sum of the 16-bit ones (RFC 1071 2 (B), (C)).
[[gnu::always_inline]] inline std::uint64_t sum_words(const char* data, std::size_t size) {
  static_assert(__BYTE_ORDER == __LITTLE_ENDIAN);
  using Lanes = std::uint64_t __attribute__((vector_size(32)));
  // `whole` may wrap: taking the high halves out of it afterwards leaves the exact sum of the low halves.
  Lanes whole{};
  Lanes high{};
  for (; size >= sizeof(Lanes); data += sizeof(Lanes), size -= sizeof(Lanes)) {
    Lanes words;
    std::memcpy(&words, data, sizeof words);
    whole += words;
    high += words >> 32U;
  }
  const Lanes lanes = whole - (high << 32U) + high;
  std::uint64_t sum = lanes[0] + lanes[1] + lanes[2] + lanes[3];
  for (; size >= 4; data += 4, size -= 4) {
    std::uint32_t word = 0;
    std::memcpy(&word, data, sizeof word);
    sum += word;
  }
  for (std::size_t at = 0; at < size; ++at) {
    sum += std::uint64_t{static_cast<std::uint8_t>(data[at])} << (8 * at);
  }
  return sum;
}

#ifdef __x86_64__
[[gnu::target("avx2")]] std::uint64_t sum_words_avx2(const char* data, std::size_t size) {
  return sum_words(data, size);
}
#endif

std::uint64_t sum_bytes(std::string_view bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    return sum_words_avx2(bytes.data(), bytes.size());
  }
#endif
  return sum_words(bytes.data(), bytes.size());
}

}  // namespace

void Checksum::add(std::string_view bytes) {
  const std::uint16_t swapped = fold(sum_bytes(bytes));
  // A piece that starts at an odd offset has its bytes in the other halves of the words, which swaps them back.
  sum_ += odd_ ? swapped : __builtin_bswap16(swapped);
  odd_ = odd_ != (bytes.size() % 2 == 1);
}

void Checksum::add_pseudo_header(Ipv4Address source, Ipv4Address destination, std::size_t tcp_bytes) {
  sum_ += std::uint64_t{source} + destination + IPPROTO_TCP + tcp_bytes;
}

std::uint16_t Checksum::sum() const { return fold(sum_); }

}  // namespace mx::tcp
