// For tables that outgrow the cache, and are looked up for each frame of a run. Any thread.
#pragma once

#include <algorithm>
#include <cstddef>

#include "dataplane/mpsc_queue.h"

namespace mx::dataplane {

// So many frames' memory is asked for before the first of them needs it.
inline constexpr std::size_t kFramesAtOnce = 16;

// Only the first few lines: the processor follows a longer copy by itself. GCC drops a call or a loop that only
// prefetches, so there must be neither.
[[gnu::always_inline]] inline void prefetch_for_writing(const void* start, std::size_t bytes) {
  const char* const first = static_cast<const char*>(start);
  const std::size_t last = bytes - 1;
  __builtin_prefetch(first, 1);
  __builtin_prefetch(first + std::min<std::size_t>(last, kCacheLineBytes), 1);
  __builtin_prefetch(first + std::min<std::size_t>(last, 2 * kCacheLineBytes), 1);
  __builtin_prefetch(first + std::min<std::size_t>(last, 3 * kCacheLineBytes), 1);
}

}  // namespace mx::dataplane
