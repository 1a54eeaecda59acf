#include "dataplane/routing/filter_watch.h"

namespace mx::dataplane {

// The cheap clock only raises suspicion, since it also runs while the thread is preempted. The dear one convicts.
bool FilterWatch::takes(Peer& peer, std::uint32_t type, std::string_view key) {
  constexpr Duration kSuspectFor = std::chrono::milliseconds(100);
  const KeyFilter& filter = *peer.filter_for(type);
  if (!filter.has_expressions()) return filter.takes(key);

  const Clock& clock = context_.fabric.clock;
  Instant& paid_until = peer.matching_paid_until;
  const bool is_suspect = paid_until > context_.now;
  const auto read_clock = [&] { return is_suspect ? clock.thread_time() : clock.now().time_since_epoch(); };
  const Duration began = read_clock();
  const bool taken = filter.takes(key);
  const Duration spent = read_clock() - began;
  if (spent <= kSlowMatch) return taken;

  paid_until = is_suspect ? paid_until + kShare * spent : clock.now() + kSuspectFor;
  if (paid_until - clock.now() > kShare * kAllowance && !std::exchange(peer.told_slow, true)) {
    context_.tell_control(SlowFilter{peer.connection});
  }
  return taken;
}

}  // namespace mx::dataplane
