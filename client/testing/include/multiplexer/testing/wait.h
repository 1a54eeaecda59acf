// Waits for a condition that another thread or process brings about. Any thread.
#pragma once

#include <functional>

namespace multiplexer::testing {

// Seconds that the kit waits for what should happen at once: long, so that a loaded machine fails no test.
inline constexpr float kPatience = 30;

// Calls `condition` every few milliseconds. False when it did not hold within `timeout`.
[[nodiscard]] bool eventually(const std::function<bool()>& condition, float timeout = kPatience);

}  // namespace multiplexer::testing
