// Opens a file that the user named for output.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

namespace mx::log {

// As open(2), for appending. A named pipe opens only once it has a reader: `on_wait` is called before that wait, and
// SIGINT and SIGTERM end the process during it, even if the caller keeps them blocked for a loop that has not begun.
int open_output(const std::string& path, int more_flags, mode_t mode, const std::function<void()>& on_wait);

}  // namespace mx::log
