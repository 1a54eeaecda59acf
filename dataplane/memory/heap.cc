#include "dataplane/memory/heap.h"

#include <mimalloc.h>

#pragma weak mi_collect
#pragma weak mi_option_set

namespace mx::dataplane {

// With a delay, mimalloc returns a page only when a later one of the same segment is freed, which may be never.
void make_heap_return_pages() {
#if MI_MALLOC_VERSION >= 212
  constexpr mi_option_t kDelay = mi_option_purge_delay;
#else
  constexpr mi_option_t kDelay = mi_option_decommit_delay;
#endif
  if (&mi_option_set != nullptr) mi_option_set(kDelay, 0);
}

void trim_heap() {
  if (&mi_collect != nullptr) mi_collect(true);
}

}  // namespace mx::dataplane
