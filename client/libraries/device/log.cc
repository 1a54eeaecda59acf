// Formats and writes a device's log lines. Any thread.
#include "multiplexer/device/log.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <string>

#include "proto/text.h"

namespace multiplexer::device {
namespace {

struct LogTarget {
  std::mutex mutex;
  std::function<void(Severity, std::string_view)> sink;
};

LogTarget& log_target() {
  static LogTarget target;
  return target;
}

}  // namespace

void log(Severity severity, std::string_view text) {
  static constexpr auto SEVERITIES = std::to_array<std::string_view>({"INFO", "STATE", "WARNING", "ERROR"});
  LogTarget& target = log_target();
  const std::lock_guard lock(target.mutex);
  if (target.sink) {
    target.sink(severity, text);
    return;
  }
  const auto now = std::chrono::system_clock::now();
  const std::string line =
      fmt::format("{:%FT%T}.{:03}Z {} {}\n", fmt::gmtime(std::chrono::system_clock::to_time_t(now)),
                  now.time_since_epoch() / std::chrono::milliseconds(1) % 1000,
                  SEVERITIES.at(static_cast<std::size_t>(severity)), mx::proto::printable(text));
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

void set_log_sink(std::function<void(Severity, std::string_view)> sink) {
  LogTarget& target = log_target();
  const std::lock_guard lock(target.mutex);
  target.sink = std::move(sink);
}

}  // namespace multiplexer::device
