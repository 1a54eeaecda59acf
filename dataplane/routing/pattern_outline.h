// What can be told of an RE2 pattern without compiling it: the text at its ends, and what the rest would cost. RE2
// shows neither, and has expanded every repetition before it says that a pattern is too large. Any thread.
#pragma once

#include <string>
#include <string_view>

namespace mx::dataplane {

// A key matches the pattern exactly when it is `prefix`, then a match of `middle`, then `suffix`. A pattern that is
// not valid has a `middle` that is not: RE2 alone judges that.
struct PatternOutline {
  static constexpr std::size_t kMaxSize = 4096;
  static constexpr std::size_t kMaxSteps = 25'000;  // about a millisecond

  std::string prefix;
  std::string suffix;
  std::string_view middle;  // part of the pattern; empty for plain text, which is all `prefix`
  std::string required;     // text that every match of `middle` holds

  std::size_t size = 0;             // characters and classes of `middle`, with its repetitions written out
  std::size_t unicode_classes = 0;  // as written
  // For each of those, the places in a key where it may be tried, summed: the work of a match when RE2's state cache
  // does not help. Known only up to kMaxSize.
  std::size_t steps = 0;
};

PatternOutline outline_pattern(std::string_view pattern);

}  // namespace mx::dataplane
