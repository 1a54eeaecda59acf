// The log of the devices in this process: standard error unless a sink is set. Any thread.
#pragma once

#include <functional>
#include <string_view>

namespace multiplexer::device {

enum class Severity { INFO, STATE, WARNING, ERROR };

// Writes one line. On standard error, control characters in `text` are escaped.
void log(Severity severity, std::string_view text);

// Sends the lines to `sink`, one at a time; it must not log. An empty sink restores standard error.
void set_log_sink(std::function<void(Severity, std::string_view)> sink);

}  // namespace multiplexer::device
