// What both server classes log and answer about a handler. Any thread.
#pragma once

#include <string>

#include "client/api/callbacks.h"

namespace multiplexer::detail {

inline void note_unanswered(LogSummary& lines, std::uint64_t id, std::uint32_t type) {
  lines.note(kUnansweredTopic, LogLevel::kWarning, [&] {
    return "message " + std::to_string(id) + " of type " + std::to_string(type) +
           " got neither a reply nor no_response()";
  });
}

// Logs a handler's exception, and has `report_error` tell the requester, unless nobody waits for an answer.
template <typename Report>
void report_exception(LogSummary& lines, const MessageView& request, const char* what, bool answered,
                      Report report_error) {
  lines.note(kHandlerTopic, LogLevel::kError, [&] {
    return "the handler of message " + std::to_string(request.id) + " of type " + std::to_string(request.type) +
           " threw: " + what;
  });
  if (!answered && request.references == 0) call_guarded(lines, "the report of a handler's exception", report_error);
}

}  // namespace multiplexer::detail
