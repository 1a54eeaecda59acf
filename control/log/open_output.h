// Opens a file that the user named for output.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <string>

namespace mx::log {

// While it lives, SIGINT and SIGTERM end the process, even if this thread keeps them blocked for a loop that has not
// begun. For a step of the start that may hang.
class StoppableWait {
 public:
  StoppableWait();
  StoppableWait(const StoppableWait&) = delete;
  ~StoppableWait() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }  // leaves errno alone

 private:
  sigset_t before_;
};

// As open(2), for appending. A named pipe opens only once it has a reader: `on_wait` is called before that wait, which
// is stoppable.
int open_output(const std::string& path, int more_flags, mode_t mode, const std::function<void()>& on_wait);

}  // namespace mx::log
