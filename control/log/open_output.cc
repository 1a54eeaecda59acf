#include "control/log/open_output.h"

#include <fcntl.h>

#include <filesystem>

namespace mx::log {

StoppableWait::StoppableWait() {
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGINT);
  sigaddset(&stops, SIGTERM);
  pthread_sigmask(SIG_UNBLOCK, &stops, &before_);
}

int open_output(const std::string& path, int more_flags, mode_t mode, const std::function<void()>& on_wait) {
  const int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | more_flags;
  std::error_code left_to_open;
  if (!std::filesystem::is_fifo(path, left_to_open)) return open(path.c_str(), flags, mode);

  on_wait();
  const StoppableWait stoppable;
  return open(path.c_str(), flags, mode);
}

}  // namespace mx::log
