// Collects the devices' log lines during a test.
#pragma once

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

#include "multiplexer/device/log.h"
#include "multiplexer/testing/wait.h"

namespace multiplexer::device {

using testing::eventually;

class CapturedLog {
 public:
  CapturedLog() {
    set_log_sink([this](Severity, std::string_view text) {
      const std::lock_guard lock(mutex_);
      lines_.emplace_back(text);
    });
  }
  ~CapturedLog() { set_log_sink({}); }

  std::vector<std::string> lines_with(std::string_view part) {
    const std::lock_guard lock(mutex_);
    std::vector<std::string> found;
    std::copy_if(lines_.begin(), lines_.end(), std::back_inserter(found),
                 [&](const std::string& line) { return line.find(part) != std::string::npos; });
    return found;
  }
  bool has(std::string_view part) { return !lines_with(part).empty(); }
  bool gets(std::string_view part) {
    return eventually([&] { return has(part); });
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> lines_;
};

}  // namespace multiplexer::device
