// Tells an object made before a fork() that it now lives in the child. Any thread.
#pragma once

#include <cstdint>

namespace mx {

// Grows by one in the child of every fork() that follows the first call.
std::uint64_t fork_generation();

}  // namespace mx
