// Times the matching of patterns, and notes a peer whose own would hold up the shard. RE2 is
// linear in the key, but each byte can cost as much as the patterns are long. Shard thread.
#pragma once

#include "dataplane/routing/peer.h"

namespace mx::dataplane {

class FilterWatch {
 public:
  // Matches that are slower than this may take one part in kShare of a shard's time, and kAllowance beyond that.
  static constexpr Duration kSlowMatch = std::chrono::microseconds(100);
  static constexpr int kShare = 4;
  static constexpr Duration kAllowance = std::chrono::seconds(1);

  // `now` is the shard's, read once a turn.
  FilterWatch(const Clock& clock, const Instant& now) : clock_(clock), now_(now) {}

  // The peer must have a filter for the type.
  bool takes(Peer& peer, std::uint32_t type, std::string_view key);

  std::vector<ConnectionHandle> slow_peers;  // for the shard to take

 private:
  const Clock& clock_;
  const Instant& now_;
};

}  // namespace mx::dataplane
