// States what must hold. It is checked in every build: going on with a broken invariant would lose messages unseen.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace mx {

[[noreturn, gnu::cold, gnu::noinline]] inline void invariant_broken(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

}  // namespace mx

#define MX_INVARIANT(condition) \
  (__builtin_expect(!!(condition), 1) ? void() : ::mx::invariant_broken(#condition, __FILE__, __LINE__))
