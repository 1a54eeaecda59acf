// The log of mxd and mxcontrol. Any thread but a shard's.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>

namespace mx::log {

// The numbers of the binary stream.
enum class Level : std::uint8_t { kDebug = 1, kInfo = 2, kWarning = 4, kError = 5 };

// The flags, as they were typed.
struct Flags {
  std::optional<std::string> file;
  std::optional<std::string> descriptor;
  std::optional<std::string> verbosity;
  std::optional<std::string> format;
};

// Throws std::runtime_error for a value that makes no sense. Opens nothing.
void check(const Flags& flags);

// While one exists, lines go out through a thread of its own, so that a blocked standard error stalls nobody. When
// 4 MiB wait, further lines are counted instead. With none, lines go nowhere.
class Session {
 public:
  // Throws std::runtime_error.
  Session(const std::string& program, const Flags& flags);
  Session(const Session&) = delete;
  // Writes what is left. No other thread may log from here on.
  ~Session();
};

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
