// The flags before the command, which say where the log goes. Main thread.
#pragma once

#include "control/cli/command.h"

namespace mx::cli {

struct LogFlags {
  std::optional<std::string> file;
  std::optional<std::string> descriptor;
  std::optional<std::string> verbosity;
  std::optional<std::string> format;

  void declare(Command& program);

  // Those that were given, as mxd takes them.
  std::vector<std::string> as_arguments() const;
};

}  // namespace mx::cli
