// The flags before the command, which say where the log goes. Main thread.
#pragma once

#include "control/cli/command.h"
#include "control/log/log.h"

namespace mx::cli {

class LogFlags {
 public:
  void declare(Command& program);

  // Sends the SDK's lines to the log, for as long as this object lives. Throws UsageError.
  void open();

  // Those that were given, as mxd takes them.
  std::vector<std::string> as_arguments() const;

 private:
  log::Flags given_;
  std::optional<log::Session> session_;
};

}  // namespace mx::cli
