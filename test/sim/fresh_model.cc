#include "test/sim/fresh_model.h"

#include <fmt/core.h>

#include "proto/reserved.h"

namespace mx::sim {
namespace {

// Whether nothing but the retained values' own logic decides what it has of that key in the end.
bool must_end_on(const History& history, const Peer& peer, const Sent& sent) {
  const auto gives_it = [&](const RulesVersion& rules) {
    const std::uint32_t target = rules.target[kRetainedWay];
    return target == peer.type || target == proto::peer_type::kAllTypes;
  };
  const auto takes_it = [&](const Setting& setting) {
    return setting.paths.all && (!sent.key || (setting.keys[kRetainedWay] >> *sent.key & 1) != 0);
  };
  // A last resort gets what the others leave, which is not known.
  const auto is_last_resort = [](const Setting& setting) { return !setting.paths.all && setting.paths.last_resort; };
  const bool may_have_dropped = !peer.backups.empty() && (peer.type == kDroppingPeer || peer.type == kPassivePeer ||
                                                          (peer.type == kWaitingPeer && !history.waits_without_end));
  return peer.welcomed_at < history.stopped_at && peer.ending_at >= history.stopped_at && !may_have_dropped &&
         std::ranges::all_of(history.rules, gives_it) &&
         std::ranges::all_of(peer.settings, [&](const Setting& one) { return one.asked_at < history.stopped_at; }) &&
         std::ranges::none_of(peer.settings, is_last_resort) && takes_it(peer.settings.back());
}

}  // namespace

bool may_have_a_successor(const History& history, const Sent& sent) {
  return std::ranges::any_of(history.sent, [&](const auto& entry) {
    const Sent& other = entry.second;
    if (&other == &sent || !other.accepted || other.way != sent.way || other.key != sent.key) return false;
    return other.from == sent.from ? other.begins_at_byte > sent.begins_at_byte : other.routed_by >= sent.handed_at;
  });
}

std::uint64_t check_retained_values(const History& history) {
  if (!history.all_was_served || history.memory_is_short) return 0;
  std::uint64_t from_snapshots = 0;
  for (const auto& [id, sent] : history.sent) {
    if (!history.is_retained(sent) || !sent.accepted || sent.routed_by >= history.stopped_at ||
        may_have_a_successor(history, sent))
      continue;
    for (const Peer& peer : history.peers) {
      const auto had = std::ranges::count(sent.deliveries, &peer, &Delivery::to);
      const bool came_later = peer.connected_at > sent.routed_by;
      // Only the SDK is given clearings, since it knows which of them are news.
      if (sent.is_empty ? came_later && had > 0 && !peer.wants_freshness
                        : had == 0 && must_end_on(history, peer, sent)) {
        throw std::logic_error(fmt::format("peer {} {} message {}, the last of its key", peer.client.id,
                                           had > 0 ? "got the empty" : "lacks", id));
      }
      from_snapshots += came_later && had > 0 ? 1 : 0;
    }
  }
  return from_snapshots;
}

void check_rates(const History& history) {
  if (!history.has_rates) return;
  std::map<const Peer*, std::uint64_t> routed;
  for (const auto& [id, sent] : history.sent) {
    const Peer& sender = *sent.from;
    if (sender.type != kRatedPeer || !sent.accepted || sent.routed_by >= history.stopped_at) continue;
    const double seconds =
        0.1 + dataplane::to_seconds(history.time_of(sent.routed_by) - history.time_of(sender.connected_at - 1));
    constexpr double kWelcomeBytes = 1000;
    rig::require(static_cast<double>(++routed[&sender]) <= kMessagesPerSecond * seconds + 1e-6 &&
                     static_cast<double>(sent.ends_at_byte) <= kBytesPerSecond * seconds + kWelcomeBytes,
                 "a connection was read faster than its rates");
  }
}

}  // namespace mx::sim
