// A device's lines in the SDK's log. Unless the program has called set_log_handler(), they and the SDK's warnings and
// errors go to standard error, with the time. Any thread.
#pragma once

#include <functional>
#include <string_view>

namespace multiplexer::device {

enum class Severity { INFO, STATE, WARNING, ERROR };

// Writes one line. Control characters in `text` are escaped.
void log(Severity severity, std::string_view text);

// Sends those lines to `sink`, one at a time, in place of any handler. It must not log or call a client. An empty sink
// restores standard error.
void set_log_sink(std::function<void(Severity, std::string_view)> sink);

}  // namespace multiplexer::device
