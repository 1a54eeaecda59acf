// Counts the forks that led to this process. Any thread.
#include "lib/fork.h"

#include <pthread.h>

#include <atomic>

namespace mx {
namespace {

std::atomic<std::uint64_t> forks_so_far = 0;

}  // namespace

std::uint64_t fork_generation() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { forks_so_far.fetch_add(1, std::memory_order_relaxed); });
  return forks_so_far.load(std::memory_order_relaxed);
}

}  // namespace mx
