// The log of mxd and mxcontrol. Any thread but a shard's.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>

#include "control/log/levels.h"

namespace mx::log {

// The flags, as they were typed.
struct Flags {
  std::optional<std::string> file;
  std::optional<std::string> descriptor;
  std::optional<std::string> verbosity;
  std::optional<std::string> format;
  Level default_level = Level::kInfo;  // MX_LOG_VERBOSITY changes it, and then `verbosity`
};

// Throws std::runtime_error for a value that makes no sense. Opens nothing.
void check(const Flags& flags);

// While one exists, lines go to standard error and to the binary streams. With none, they go nowhere.
class Session {
 public:
  // Throws std::runtime_error.
  Session(const std::string& program, const Flags& flags);
  Session(const Session&) = delete;
  // Calls flush_for_exit(). No other thread may log from here on.
  ~Session();
};

// Writes what is left, and gives up after 1 s on a destination that does not take it. Later lines go nowhere.
void flush_for_exit();

// Opens --logging-file again, for one who has moved it away.
void reopen();

bool enabled(Level level);

// Any bytes: they are made printable here.
void write(Level level, std::string_view text);

template <typename... Arguments>
void info(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (enabled(Level::kInfo)) write(Level::kInfo, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <typename... Arguments>
void warning(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (enabled(Level::kWarning)) write(Level::kWarning, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <typename... Arguments>
void error(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (enabled(Level::kError)) write(Level::kError, fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace mx::log
