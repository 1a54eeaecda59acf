// What a PolledClient runs on. The SDK's own is the kernel's clock and sockets; a test or another link brings its own.
#pragma once

#include <cstdint>
#include <span>

#include "client/core/link.h"
#include "client/core/time.h"

namespace multiplexer::detail {

class Platform {
 public:
  virtual ~Platform() = default;

  virtual const core::Clock& clock() = 0;
  virtual core::Network& network() = 0;
  // For the client's ids.
  virtual std::uint64_t seed() = 0;
  // Readable when a link is ready.
  virtual int descriptor() = 0;
  // The links that are ready, until the next call. If there is none it waits, until `deadline` at the latest.
  virtual std::span<const core::Readiness> poll(core::Time now, core::Time deadline) = 0;
  // In a forked child: closes its copies of the descriptors, and touches nothing else.
  virtual void close_inherited() = 0;
};

}  // namespace multiplexer::detail
