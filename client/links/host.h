// What every real network has from its host: the clock, and who this process is. Any thread.
#pragma once

#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>

#include "client/core/link.h"
#include "client/core/time.h"

namespace multiplexer::links {

class SystemClock final : public core::Clock {
 public:
  core::Time now() const override { return std::chrono::steady_clock::now(); }
};

inline core::Process this_process() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return {program_invocation_short_name, host.data(), static_cast<std::uint32_t>(getpid())};
}

}  // namespace multiplexer::links
