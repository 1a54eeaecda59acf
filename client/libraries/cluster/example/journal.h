// One partition's counts: in memory, and in a file that all nodes can reach. The file stands in for a database, and
// shows what one must do with a fencing token. One thread at a time.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "proto/descriptor.h"

namespace counter {

// The first line is the highest token seen; each other line is a key that was counted once.
class Journal {
 public:
  // Fences off every earlier owner, then loads the counts. Throws when a later owner has been here.
  Journal(const std::string& path, std::uint64_t token);

  // Returns the key's new count. Throws when a later owner has been here.
  std::uint64_t add(const std::string& key);

 private:
  void check_fence() const;
  void write_at(std::int64_t offset, std::string line) const;

  const std::string path_;
  const std::uint64_t token_;
  const mx::Descriptor descriptor_;
  std::map<std::string, std::uint64_t> counts_;
};

}  // namespace counter
