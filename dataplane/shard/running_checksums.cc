#include "dataplane/shard/running_checksums.h"

#include <libdeflate.h>
#include <xxhash.h>
#if defined(__x86_64__)
#include <xxh_x86dispatch.h>  // makes the calls below pick AVX2 or AVX-512 at run time
#endif

#include <algorithm>
#include <new>
#include <utility>

#include "proto/invariant.h"

namespace mx::dataplane {

void RunningChecksums::FreeState::operator()(XXH3_state_s* state) const { XXH3_freeState(state); }

RunningChecksums::RunningChecksums() {
  for (Sum& sum : sums_) {
    sum.xxh3.reset(XXH3_createState());
    if (!sum.xxh3) throw std::bad_alloc();
  }
}

RunningChecksums::Sum* RunningChecksums::find(ConnectionHandle sender) {
  const auto found =
      std::ranges::find_if(sums_, [&](const Sum& sum) { return sum.used_at != 0 && sum.sender == sender; });
  return found != sums_.end() ? &*found : nullptr;
}

void RunningChecksums::begin(ConnectionHandle sender, proto::Dialect dialect) {
  MX_INVARIANT(find(sender) == nullptr);
  Sum& sum = *std::ranges::min_element(sums_, {}, &Sum::used_at);
  sum = {.sender = sender, .used_at = ++uses_, .dialect = dialect, .xxh3 = std::move(sum.xxh3)};
  XXH3_64bits_reset(sum.xxh3.get());
}

void RunningChecksums::advance(ConnectionHandle sender, std::string_view body) {
  Sum* const sum = find(sender);
  if (sum == nullptr) return;
  sum->used_at = ++uses_;
  const std::string_view piece = body.substr(std::exchange(sum->summed_bytes, body.size()));
  if (sum->dialect == proto::Dialect::kCurrent) {
    XXH3_64bits_update(sum->xxh3.get(), piece.data(), piece.size());
  } else {
    sum->crc = libdeflate_crc32(sum->crc, piece.data(), piece.size());
  }
}

std::optional<std::uint32_t> RunningChecksums::finish(ConnectionHandle sender) {
  Sum* const sum = find(sender);
  if (sum == nullptr) return std::nullopt;
  sum->used_at = 0;
  if (sum->dialect != proto::Dialect::kCurrent) return sum->crc;
  return static_cast<std::uint32_t>(XXH3_64bits_digest(sum->xxh3.get()));
}

}  // namespace mx::dataplane
