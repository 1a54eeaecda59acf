// A broker's RecordingStatus, as `recording` prints it. Any thread.
#pragma once

#include "control/cli/json.h"
#include "multiplexer/Recording.pb.h"

namespace mx::cli {

Json recording_fields(const std::string& address, const multiplexer::RecordingStatus& status);

// In the form that the Multiplexer's mxcontrol prints, which scripts parse.
std::string recording_line(const multiplexer::RecordingStatus& status, bool with_taps);

}  // namespace mx::cli
