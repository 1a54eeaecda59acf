// Makes resident memory fall with use. The programs link mimalloc; with another allocator this does nothing.
#pragma once

#include <chrono>

namespace mx::dataplane {

inline constexpr std::chrono::seconds kHeapTrimInterval{2};

// Once, before threads start. The pools keep what is needed again soon, so what is freed may go to the system at once.
void make_heap_return_pages();

// For what the calling thread allocated and others have freed.
void trim_heap();

}  // namespace mx::dataplane
