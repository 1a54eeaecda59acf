#include "control/cli/log_flags.h"

namespace mx::cli {

void LogFlags::declare(Command& program) {
  program.text("--logging-file", "PATH", file, "Also append the log to this file, as a binary stream");
  program.text("--logging-fd", "N", descriptor, "Also write the binary stream to this open descriptor");
  program.text("--verbosity", "LEVEL", verbosity, "How much to log").environment("MX_LOG_VERBOSITY");
  program.text("--log-format", "text|json", format, "The form of the log on standard error");
}

std::vector<std::string> LogFlags::as_arguments() const {
  std::vector<std::string> arguments;
  if (file) arguments.insert(arguments.end(), {"--logging-file", *file});
  if (descriptor) arguments.insert(arguments.end(), {"--logging-fd", *descriptor});
  if (verbosity) arguments.insert(arguments.end(), {"--verbosity", *verbosity});
  if (format) arguments.insert(arguments.end(), {"--log-format", *format});
  return arguments;
}

}  // namespace mx::cli
