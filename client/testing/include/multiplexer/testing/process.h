// A program under test, with its output kept. One thread at a time.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "multiplexer/testing/wait.h"

namespace multiplexer::testing {

// A folder under the system's temporary one, removed with the object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  // Returns the file's path.
  std::string write(const std::string& name, const std::string& content) const;

 private:
  std::filesystem::path path_;
};

class Process {
 public:
  // Starts `command`, looked up in PATH, with "NAME=value" entries added to the environment. Throws when it cannot.
  explicit Process(std::vector<std::string> command, const std::vector<std::string>& environment = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  // Unless the test took the exit status by wait(), stop() or kill(): sends SIGTERM, and fails the test if the status
  // is not 0. Prints the log when the test has failed.
  ~Process();

  pid_t pid() const { return pid_; }
  bool running();
  // Standard output and standard error so far.
  std::string log() const;
  [[nodiscard]] bool wait_for_log(const std::string& text, float timeout = kPatience);

  void signal(int number);
  void freeze();  // SIGSTOP, and waits until it took hold
  void thaw();

  // The exit code, or 128 plus the number of the signal that ended it; nothing at the timeout.
  std::optional<int> wait(float timeout = kPatience);
  // SIGTERM, then SIGKILL at the timeout. Returns the status as wait() does.
  int stop(float timeout = kPatience);
  void kill();

 private:
  TemporaryFolder folder_;
  std::string name_;
  pid_t pid_ = -1;
  std::optional<int> status_;
  bool status_taken_ = false;
};

}  // namespace multiplexer::testing
