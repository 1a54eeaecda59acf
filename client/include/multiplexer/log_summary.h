// The SDK's log, and lines that are logged at a bounded rate however often their cause repeats. Any thread.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace multiplexer {

enum class LogLevel { kInfo, kWarning, kError };

// Takes every line of every client, as printable text with no newline. It must not call a client.
using LogHandler = void (*)(LogLevel level, std::string_view line);

// Returns the handler it replaces. Null, the default, writes warnings and errors to standard error.
LogHandler set_log_handler(LogHandler handler);

void log_line(LogLevel level, std::string_view line);

// The first line of a kind is logged at once, and those that follow as one count a second.
class LogSummary {
 public:
  using Clock = std::chrono::steady_clock;

  ~LogSummary();

  // Calls `describe`, which returns the line as a string, only when the line is logged.
  template <typename Describe>
  void note(unsigned kind, LogLevel level, Describe describe) {
    if (!count_repeat(kind)) log_first(kind, level, describe());
  }

  // Logs the counts that are due, and forgets the kinds that were quiet for a second. A client does so for its own.
  void report(Clock::time_point now);

  // Whether report() has work to come.
  bool active() const { return active_.load(std::memory_order_relaxed); }

 private:
  struct Kind {
    LogLevel level;
    std::string first_line;
    Clock::time_point logged_at;
    std::uint64_t repeats = 0;
  };

  bool count_repeat(unsigned kind);
  void log_first(unsigned kind, LogLevel level, std::string line);

  std::mutex mutex_;
  std::map<unsigned, Kind> kinds_;
  std::atomic<bool> active_ = false;
};

}  // namespace multiplexer
