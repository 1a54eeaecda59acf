// The part of a key pattern that is not plain text, compiled. Built on a worker thread; any thread may match.
#pragma once

#include <memory>
#include <optional>

#include "dataplane/routing/pattern_outline.h"

namespace re2 {
class RE2;
}

namespace mx::dataplane {

class KeyExpression {
 public:
  // Throws std::invalid_argument with the cause.
  explicit KeyExpression(const PatternOutline& outline);
  KeyExpression(KeyExpression&&) noexcept;
  ~KeyExpression();

  // Whether it matches all of the key between those two places. Sets `asked_re2` if that may have taken long.
  bool matches(std::string_view key, std::size_t begin, std::size_t end, bool& asked_re2) const;

  // For .* .+ [^c]* and [^c]+, which need no RE2 for ASCII: the one such character that they do not take.
  std::optional<char> stop() const { return stop_; }

  // The most that it can grow to, whatever keys come.
  std::size_t memory_bytes() const { return memory_bytes_; }

 private:
  std::unique_ptr<re2::RE2> compiled_;  // null with a stop
  std::optional<char> stop_;
  bool may_be_empty_ = false;  // with a stop
  std::string required_;
  std::size_t memory_bytes_ = 0;
};

}  // namespace mx::dataplane
