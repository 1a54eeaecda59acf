#include "control/cli/log_flags.h"

#include "multiplexer/log_summary.h"

namespace mx::cli {
namespace {

void write_sdk_line(multiplexer::LogLevel level, std::string_view line) {
  constexpr log::Level kLevels[] = {log::Level::kInfo, log::Level::kWarning, log::Level::kError};
  log::write(kLevels[static_cast<int>(level)], line);
}

}  // namespace

void LogFlags::declare(Command& program) {
  program.file("--logging-file", given_.file, "Also append the log to this file, as a binary stream");
  program.text("--logging-fd", "N", given_.descriptor, "Also write the binary stream to this open descriptor");
  program.text("--verbosity", "LEVEL", given_.verbosity,
               "error, warning, info or debug (MX_LOG_VERBOSITY, else error)");
  program.text("--log-format", "text|json", given_.format, "The form of the log on standard error (text)");
}

void LogFlags::open() {
  log::Flags flags = given_;
  flags.default_level = log::Level::kError;  // the commands say what goes wrong in their own words
  try {
    session_.emplace("mxcontrol", flags);
  } catch (const std::runtime_error& error) {
    throw UsageError(error.what());
  }
  multiplexer::set_log_handler(write_sdk_line);
}

std::vector<std::string> LogFlags::as_arguments() const {
  std::vector<std::string> arguments;
  if (given_.file) arguments.insert(arguments.end(), {"--logging-file", *given_.file});
  if (given_.descriptor) arguments.insert(arguments.end(), {"--logging-fd", *given_.descriptor});
  if (given_.verbosity) arguments.insert(arguments.end(), {"--verbosity", *given_.verbosity});
  if (given_.format) arguments.insert(arguments.end(), {"--log-format", *given_.format});
  return arguments;
}

}  // namespace mx::cli
