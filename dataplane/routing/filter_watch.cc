#include "dataplane/routing/filter_watch.h"

#include "proto/bounds.h"

namespace mx::dataplane {

// The cheap clock only raises suspicion, since it also runs while the thread is preempted. The dear one convicts.
bool FilterWatch::takes(Peer& peer, std::uint32_t type, std::string_view key) {
  constexpr Duration kSuspectFor = std::chrono::seconds(2);
  constexpr std::size_t kAlwaysSuspectFromBytes = 4 * proto::kMiB;  // where a single match can use up the allowance
  const KeyFilter& filter = *peer.filter_for(type);
  if (!filter.has_expressions()) return filter.takes(key);

  const bool is_suspect = peer.suspect_until > now_ || filter.memory_bytes() >= kAlwaysSuspectFromBytes;
  const auto read_clock = [&] { return is_suspect ? clock_.thread_time() : clock_.now().time_since_epoch(); };
  const Duration began = read_clock();
  const bool taken = filter.takes(key);
  const Duration spent = read_clock() - began;
  if (spent <= kSlowMatch) return taken;

  const Instant now = clock_.now();
  peer.suspect_until = now + kSuspectFor;
  if (is_suspect) peer.matching_paid_until = std::max(peer.matching_paid_until, now - spent) + kShare * spent;
  if (peer.matching_paid_until - now > kShare * kAllowance && !std::exchange(peer.told_slow, true)) {
    slow_peers.push_back(peer.connection);
  }
  return taken;
}

}  // namespace mx::dataplane
