// Writes the SDK's log lines, and counts those that repeat. Any thread.
#include "multiplexer/log_summary.h"

#include <cstdio>

#include "proto/text.h"

namespace multiplexer {
namespace {

constexpr std::chrono::seconds kSummaryPeriod(1);

std::atomic<LogHandler> log_handler = nullptr;

}  // namespace

LogHandler set_log_handler(LogHandler handler) { return log_handler.exchange(handler); }

void log_line(LogLevel level, std::string_view line) {
  const std::string text = mx::proto::printable(line);
  if (const LogHandler handler = log_handler.load()) {
    handler(level, text);
  } else if (level != LogLevel::kInfo) {
    std::fprintf(stderr, "multiplexer %s: %s\n", level == LogLevel::kError ? "ERROR" : "WARNING", text.c_str());
  }
}

LogSummary::~LogSummary() { report(Clock::time_point::max()); }

bool LogSummary::count_repeat(unsigned kind) {
  const std::lock_guard lock(mutex_);
  const auto found = kinds_.find(kind);
  if (found == kinds_.end()) return false;
  ++found->second.repeats;
  return true;
}

void LogSummary::log_first(unsigned kind, LogLevel level, std::string line) {
  log_line(level, line);
  const std::lock_guard lock(mutex_);
  kinds_.try_emplace(kind, Kind{level, std::move(line), Clock::now()});
  active_ = true;
}

void LogSummary::report(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  for (auto entry = kinds_.begin(); entry != kinds_.end();) {
    Kind& kind = entry->second;
    if (now - kind.logged_at < kSummaryPeriod) {
      ++entry;
    } else if (kind.repeats == 0) {
      entry = kinds_.erase(entry);
    } else {
      log_line(kind.level, std::to_string(kind.repeats) + " more like this: " + kind.first_line);
      kind.repeats = 0;
      kind.logged_at = now;
      ++entry;
    }
  }
  active_ = !kinds_.empty();
}

}  // namespace multiplexer
