// What the Multiplexer's test harness asks of a broker: samples of its memory, and that it ends with the test. Control
// thread.
#pragma once

#include <cstdint>
#include <optional>

#include "control/core/scheduler.h"

namespace mx::control {

struct Context;

struct TestAids {
  std::uint64_t memory_log_every = 0;  // messages
  std::optional<int> parent_pipe;      // its writing end closes when the test dies
};

// What MX_TEST_PARENT_FD names, if that is a pipe: a grandchild may inherit the variable without it. Call it before
// opening anything, which could take the number.
std::optional<int> inherited_parent_pipe();

void start_test_aids(const TestAids& aids, Context& context, const Task& stop);

}  // namespace mx::control
