#include "proto/checksum.h"

#include <libdeflate.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#if defined(__x86_64__)
// Debian's library picks AVX2 or AVX-512 at run time behind this name. Its header clashes with XXH_INLINE_ALL.
extern "C" std::uint64_t XXH3_64bits_dispatch(const void* input, std::size_t length);
#endif

namespace mx::proto {

// Unrolled, the secret becomes constants.
[[gnu::flatten]] std::uint64_t xxh3(std::string_view bytes) {
#if defined(__x86_64__)
  if (bytes.size() > XXH3_MIDSIZE_MAX) return XXH3_64bits_dispatch(bytes.data(), bytes.size());
#endif
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::uint32_t crc32(std::string_view bytes) { return libdeflate_crc32(0, bytes.data(), bytes.size()); }

}  // namespace mx::proto
