#include "control/cli/recording_lines.h"

#include <fmt/core.h>

#include "control/cli/output.h"
#include "proto/text.h"

namespace mx::cli {

Json recording_fields(const std::string& address, const multiplexer::RecordingStatus& status) {
  Json fields{
      {"address", address}, {"broker", std::to_string(status.multiplexer_id())}, {"recording", status.recording()}};
  if (!status.path().empty()) fields["path"] = status.path();
  if (!status.label().empty()) fields["label"] = status.label();
  if (status.started_us() != 0) fields["started"] = format_time(status.started_us());
  fields["bytes"] = status.bytes();
  fields["records"] = status.records();
  fields["dropped"] = status.dropped();
  fields["taps"] = status.taps();
  if (!status.stopped().empty()) fields["stopped"] = status.stopped();
  if (!status.error().empty()) fields["error"] = status.error();
  return fields;
}

std::string recording_line(const multiplexer::RecordingStatus& status, bool with_taps) {
  std::string line = fmt::format("multiplexer {}: ", status.multiplexer_id());
  if (!status.error().empty()) return proto::printable(line + "error: " + status.error());
  const std::string file = fmt::format("{} ({} records, {} bytes", status.path(), status.records(), status.bytes());
  if (status.recording()) {
    line += fmt::format("recording {}{}{})", file, status.label().empty() ? "" : ", label ", status.label());
  } else {
    line += status.path().empty() ? "not recording" : fmt::format("not recording; last {}) {}", file, status.stopped());
  }
  if (with_taps) line += fmt::format("; not tapping ({} taps)", status.taps());
  if (status.dropped() > 0) line += fmt::format("; {} records dropped", status.dropped());
  return proto::printable(line);
}

}  // namespace mx::cli
