// Sums a frame that is too large for the cache piece by piece, as it arrives. Shard thread.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "dataplane/routing/peer.h"
#include "proto/checksum.h"

struct XXH3_state_s;

namespace mx::dataplane {

// There is state for a few frames at a time. A new one takes that which has lain longest, and the frame that loses it
// is summed at its end, like a small one.
class RunningChecksums {
 public:
  static constexpr std::size_t kFromBytes = 512 * 1024;

  RunningChecksums();

  void begin(ConnectionHandle sender, proto::Dialect dialect);
  // `body` is all of it that has come so far.
  void advance(ConnectionHandle sender, std::string_view body);
  std::optional<std::uint32_t> finish(ConnectionHandle sender);

 private:
  struct FreeState {
    void operator()(XXH3_state_s* state) const;
  };

  struct Sum {
    ConnectionHandle sender;
    std::uint64_t used_at = 0;  // 0 while it is free
    proto::Dialect dialect = proto::Dialect::kCurrent;
    std::size_t summed_bytes = 0;
    std::uint32_t crc = 0;
    std::unique_ptr<XXH3_state_s, FreeState> xxh3;
  };

  Sum* find(ConnectionHandle sender);

  std::array<Sum, 8> sums_;
  std::uint64_t uses_ = 0;
};

}  // namespace mx::dataplane
