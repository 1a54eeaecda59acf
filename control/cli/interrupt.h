// Lets SIGINT and SIGTERM end a long command in good order. The main thread waits; any thread may wake it.
#pragma once

#include <chrono>

namespace mx::cli {

using Deadline = std::chrono::steady_clock::time_point;

inline constexpr Deadline kNever = Deadline::max();

// kNever for 0, which is what a flag of seconds holds when it was not given.
Deadline deadline_in(double seconds);
bool has_passed(Deadline deadline);

// From now on the first such signal sets interrupted(), and a second one ends the process. After the first, the
// process also ends once it has made no progress for 1.5 s, and after 10 s in any case: what it waits for, a reader of
// its output or a broker, may never come. The status is then 0, or 1 after note_failure().
void catch_interrupts();
bool interrupted();
void note_progress();
void note_failure();

// Returns at the deadline, at a signal, or once wake_main_thread() has been called since the last return.
void wait_until(Deadline deadline);
void wake_main_thread();

}  // namespace mx::cli
