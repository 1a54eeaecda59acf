// Passes a device's lines to the SDK's log, and is that log's handler where the program has set none. Any thread.
#include "multiplexer/device/log.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <optional>

#include "multiplexer/log_summary.h"

namespace multiplexer::device {
namespace {

// Set while log() passes a line on: the SDK has no level for STATE.
thread_local std::optional<Severity> severity_of_own_line;

struct LogTarget {
  std::mutex mutex;
  std::function<void(Severity, std::string_view)> sink;
};

// Never destroyed: a client with static storage still logs as it ends.
LogTarget& log_target() {
  static auto* const target = new LogTarget;
  return *target;
}

void write_line(LogLevel level, std::string_view text) {
  static constexpr auto NAMES = std::to_array<std::string_view>({"INFO", "STATE", "WARNING", "ERROR"});
  if (!severity_of_own_line && level == LogLevel::kInfo) {
    return;  // as the SDK does by default
  }
  const Severity severity =
      severity_of_own_line.value_or(level == LogLevel::kError ? Severity::ERROR : Severity::WARNING);
  LogTarget& target = log_target();
  const std::lock_guard lock(target.mutex);
  if (target.sink) {
    target.sink(severity, text);
    return;
  }
  const auto now = std::chrono::system_clock::now();
  const std::string line = fmt::format(
      "{:%FT%T}.{:03}Z {} {}\n", fmt::gmtime(std::chrono::system_clock::to_time_t(now)),
      now.time_since_epoch() / std::chrono::milliseconds(1) % 1000, NAMES.at(static_cast<std::size_t>(severity)), text);
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

void take_log_if_free() {
  if (const LogHandler programs_own = set_log_handler(write_line)) {
    set_log_handler(programs_own);
  }
}

}  // namespace

void log(Severity severity, std::string_view text) {
  static constexpr auto LEVELS =
      std::to_array({LogLevel::kInfo, LogLevel::kInfo, LogLevel::kWarning, LogLevel::kError});
  static std::once_flag first_line;
  std::call_once(first_line, take_log_if_free);
  struct Mark {
    explicit Mark(Severity own) { severity_of_own_line = own; }
    ~Mark() { severity_of_own_line.reset(); }
  } const mark(severity);
  log_line(LEVELS.at(static_cast<std::size_t>(severity)), text);
}

void set_log_sink(std::function<void(Severity, std::string_view)> sink) {
  LogTarget& target = log_target();
  const std::lock_guard lock(target.mutex);
  target.sink = std::move(sink);
  set_log_handler(write_line);
}

}  // namespace multiplexer::device
