// Reads recordings, merged by time, and notes what is wrong with them. Main thread.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "multiplexer/Recording.pb.h"

namespace mx::cli {

// Calls `take(record, path)` until that returns false. Each record names its broker. Returns a complaint for each
// file that is damaged or has gaps, as far as it was read. Throws when one cannot be opened.
std::vector<std::string> read_recordings(
    const std::vector<std::string>& paths,
    const std::function<bool(const multiplexer::Record&, const std::string&)>& take);

}  // namespace mx::cli
