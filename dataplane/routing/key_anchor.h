// What patterns are indexed by: the text that a key must be, begin with or end with. Any thread.
#pragma once

#include <string_view>

#include "proto/bounds.h"
#include "proto/checksum.h"

namespace mx::dataplane {

// Where in a key that text lies. A key is looked up once for each place that some pattern uses.
class AnchorPlace {
 public:
  static AnchorPlace whole_key() { return AnchorPlace(0); }
  static AnchorPlace start(std::size_t bytes) { return AnchorPlace(2 * bytes + 1); }
  static AnchorPlace end(std::size_t bytes) { return AnchorPlace(2 * bytes + 2); }

  // Places sort by this.
  std::size_t least_key_bytes() const { return code_ == 0 ? 0 : (code_ - 1) / 2; }

  // The key must be long enough. Two anchors may share a hash, so it only names candidates.
  std::uint64_t hash_in(std::string_view key) const {
    if (code_ != 0) key = key.substr(code_ % 2 == 1 ? 0 : key.size() - least_key_bytes(), least_key_bytes());
    return proto::xxh3(key) + code_;
  }

  auto operator<=>(const AnchorPlace&) const = default;  // NOLINT(modernize-use-nullptr): it means the compiler's 0

 private:
  explicit AnchorPlace(std::size_t code) : code_(static_cast<std::uint16_t>(code)) {}

  std::uint16_t code_;
};

}  // namespace mx::dataplane
