// Turns the SDK's timeouts into points in time, for streams and devices. Any thread.
#pragma once

#include <chrono>
#include <cmath>

namespace multiplexer::flow {

using Clock = std::chrono::steady_clock;

// As everywhere in the SDK, a negative or infinite timeout sets no deadline, and 0 and NaN do not wait.
inline Clock::time_point deadline_after(double seconds) {
  constexpr double THIRTY_YEARS = 1e9;
  if (std::isnan(seconds)) {
    seconds = 0;
  } else if (seconds < 0 || seconds > THIRTY_YEARS) {
    seconds = THIRTY_YEARS;
  }
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace multiplexer::flow
