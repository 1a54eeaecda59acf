// Which levels of the log are on, by --verbosity and MX_LOG_VERBOSITY. Any thread.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>

namespace mx::log {

// The numbers of the binary stream.
enum class Level : std::uint8_t { kDebug = 1, kInfo = 2, kWarning = 4, kError = 5 };

const char* name_of(Level level);

class Levels {
 public:
  explicit Levels(Level least);

  // `setting` is the least level, by name or from 0 to 3, or the Multiplexer's list of [LEVEL:]VERBOSITY. There every
  // line of ours counts as LOW, and an item with no level is about all levels or, in the flag, about DEBUG alone.
  // Each returns false, and changes nothing, if it is neither.
  bool apply_flag(const std::string& setting) { return apply(setting, /*about_all=*/false); }
  bool apply_environment(const std::string& setting) { return apply(setting, /*about_all=*/true); }

  // Errors always are: they may be all that says why the program ended.
  bool is_on(Level level) const { return level == Level::kError || on_[static_cast<std::size_t>(level)]; }

 private:
  bool apply(const std::string& setting, bool about_all);

  std::bitset<7> on_;  // by number
};

}  // namespace mx::log
