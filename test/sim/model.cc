// A message is routed at an unknown moment between its arrival and `routed_by`. A peer *may* get it if some rules and
// setting of that span say so, and is a *sure* candidate if all of them do.
#include "test/sim/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <bitset>

#include "proto/rendezvous.h"
#include "proto/reserved.h"
#include "test/sim/fresh_model.h"

namespace mx::sim {
namespace {

using dataplane::DropReason;
using dataplane::kDropReasonNames;

class Excuses {
 public:
  void allow(DropReason reason, bool condition) {
    if (condition) reasons_.set(static_cast<std::size_t>(reason));
  }
  void add(const Excuses& more) { reasons_ |= more.reasons_; }
  bool any() const { return reasons_.any(); }
  bool allows(std::size_t reason) const { return reasons_[reason]; }

 private:
  std::bitset<kDropReasonNames.size()> reasons_;
};

// What the drop counters of one message type must come to.
struct Losses {
  std::uint64_t least = 0;
  std::uint64_t most = 0;
  std::array<std::uint64_t, kDropReasonNames.size()> most_by_reason{};

  void add(std::uint64_t at_least, std::uint64_t at_most, const Excuses& excuses) {
    least += at_least;
    most += at_most;
    for (std::size_t reason = 0; reason < most_by_reason.size(); ++reason) {
      if (excuses.allows(reason)) most_by_reason[reason] += at_most;
    }
  }
};

struct Eligibility {
  bool may_as_candidate = false;
  bool may_as_last_resort = false;
  bool sure = false;

  bool may() const { return may_as_candidate || may_as_last_resort; }
};

class MessageCheck {
 public:
  MessageCheck(const History& history, std::uint64_t id, const Sent& sent, bool clock_stands_in_a_turn)
      : history_(history),
        id_(id),
        sent_(sent),
        way_(kWays[sent.way]),
        clock_stands_in_a_turn_(clock_stands_in_a_turn),
        may_have_a_successor_(history.may_be_replaced(sent) && may_have_a_successor(history, sent)) {
    for (const Peer& peer : history.peers) {
      const Eligibility eligibility = eligibility_of(peer);
      if (eligibility.sure) sure_.push_back(&peer);
      if (eligibility.may()) possible_.push_back(&peer);
    }
  }

  void check_deliveries() const {
    expect(sent_.accepted || sent_.deliveries.empty(), "was delivered, yet its bytes count as discarded");
    if (history_.is_retained(sent_)) return check_retained_deliveries();
    expect(way_ == Way::kAll || sent_.deliveries.size() <= 1, "went to more than one peer");
    expect(sent_.reports <= (sent_.deliveries.empty() ? 1 : 0), "was reported twice, or reported and delivered");
    expect(sent_.reports == 0 || sent_.asks_for_report, "was reported although it did not ask");
    expect(sent_.reports > 0 || !must_be_reported(), "reached nobody, and its sender was not told");
    for (const Delivery& delivery : sent_.deliveries) {
      expect(eligibility_of(*delivery.to).may(), "went to a peer that was not to have it");
      const Eligibility eligibility = eligibility_of(*delivery.to, delivery.setting, delivery.rules);
      expect(eligibility.may(), "was routed before a change, and came behind the status that confirmed it");
      const dataplane::Duration waited = history_.time_of(delivery.at - 1) - history_.time_of(sent_.routed_by);
      expect(!history_.may_expire(sent_) || delivery.began_earlier || waited < kMaxAge || !clock_stands_in_a_turn_,
             "was written although it had expired");
      for (const Peer* const other : sure_) check_precedence(*delivery.to, eligibility, *other);
    }
  }

  void count_losses(Losses& losses, std::map<const Peer*, std::uint64_t>& missed_for_room) const {
    if (!sent_.accepted || (way_ != Way::kAll && !sent_.deliveries.empty())) return;
    const bool reached_nobody = sent_.deliveries.empty();
    const bool may_be_unrouted = reached_nobody && sent_.routed_by >= history_.stopped_at;
    Excuses excuses;
    excuses.allow(DropReason::kClosing, may_be_unrouted);
    if (reached_nobody && sure_.empty()) excuses.add(excuses_for_finding_nobody());

    std::uint64_t possible_misses = 0;
    std::uint64_t sure_misses = 0;
    for (const Peer* const peer : possible_) {
      if (std::ranges::count(sent_.deliveries, peer, &Delivery::to) > 0) continue;
      const Excuses own = excuses_for_missing(*peer);
      excuses.add(own);
      possible_misses += own.any() ? 1 : 0;
      if (may_be_unrouted || (way_ != Way::kAll && way_ != Way::kDirect) || std::ranges::count(sure_, peer) == 0)
        continue;
      expect(own.any(), "never reached a peer that was there and had room");
      ++sure_misses;
      if (!may_have_left_it_unwritten(*peer) && !may_be_superseded(*peer)) ++missed_for_room[peer];
    }
    expect(!reached_nobody || excuses.any(), "was lost for no reason");
    if (way_ != Way::kAll) return losses.add(1, 1, excuses);
    const std::uint64_t floor = reached_nobody ? 1 : 0;
    losses.add(std::max(floor, sure_misses), std::max(floor, possible_misses), excuses);
  }

 private:
  void expect(bool holds, const char* complaint) const {
    if (holds) return;
    throw std::logic_error(fmt::format("message {} of type {}, routed in steps {} to {}, {}", id_,
                                       kFirstType + sent_.way, sent_.handed_at, sent_.routed_by, complaint));
  }

  // Its one copy was lost before the stop, while its sender was there to hear of it and had room.
  bool must_be_reported() const {
    const Peer& sender = *sent_.from;
    return sent_.accepted && sent_.deliveries.empty() && sent_.asks_for_report && way_ != Way::kAll &&
           history_.all_was_served && sent_.routed_by < history_.stopped_at && !may_have_a_successor_ &&
           sender.ending_at >= history_.stopped_at && sender.backups.empty();
  }

  // A snapshot may give it at any later time.
  void check_retained_deliveries() const {
    for (const Delivery& delivery : sent_.deliveries)
      expect(eligibility_of(*delivery.to, delivery.setting, delivery.rules).may(),
             "went to a peer that was not to have it");
  }

  bool is_current(const Period& period) const {
    return period.overlaps(sent_.handed_at, history_.is_retained(sent_) ? kNever : sent_.routed_by);
  }

  bool may_be_superseded(const Peer& peer) const {
    return may_have_a_successor_ && std::ranges::any_of(peer.backups, [&](const Period& backup) {
             return backup.overlaps(sent_.handed_at, kNever);
           });
  }

  // By the end of the first step after which all that was routed here had been written.
  bool may_have_expired(const Peer& peer) const {
    const auto drained = std::ranges::lower_bound(peer.drains, sent_.routed_by);
    const Step written_by = drained != peer.drains.end() ? *drained : kNever;
    return history_.may_expire(sent_) &&
           history_.time_of(written_by) - history_.time_of(sent_.handed_at - 1) >= kMaxAge;
  }

  Eligibility eligibility_of(const Peer& peer, std::size_t first_setting = 0, std::size_t first_rules = 0) const {
    if (!is_current({peer.connected_at, peer.forgotten_at})) return {};
    Eligibility eligibility{.sure = peer.welcomed_at < sent_.handed_at && peer.ending_at > sent_.routed_by};
    if (way_ == Way::kDirect)
      return peer.client.id == sent_.to ? Eligibility{true, false, eligibility.sure} : Eligibility{};
    for (const RulesVersion& rules : std::span(history_.rules).subspan(first_rules)) {
      if (!is_current(rules)) continue;
      const std::uint32_t target = rules.target[sent_.way];
      for (const Setting& setting : std::span(peer.settings).subspan(first_setting)) {
        if (!is_current(setting)) continue;
        const bool takes = (target == peer.type || target == proto::peer_type::kAllTypes) &&
                           (!sent_.key || (setting.keys[sent_.way] >> *sent_.key & 1) != 0);
        const bool path = way_ == Way::kAll ? setting.paths.all : setting.paths.any;
        eligibility.may_as_candidate |= takes && path;
        eligibility.may_as_last_resort |= takes && !path && setting.paths.last_resort;
        eligibility.sure &= takes && path;
      }
    }
    return eligibility;
  }

  void check_precedence(const Peer& chosen, Eligibility eligibility, const Peer& sure) const {
    if (sure.type != chosen.type || way_ == Way::kDirect) return;
    const bool has_owner = way_ == Way::kOwner && sent_.key;
    const bool can_be_passed_over = way_ != Way::kAll && !has_owner && may_have_been_full(sure);
    expect(eligibility.may_as_candidate || can_be_passed_over, "went to a last resort although there was a candidate");
    if (!has_owner) return;
    const std::uint32_t partition = proto::xxh3(kKeys[*sent_.key]) % kPartitions;
    expect(proto::rendezvous_score(chosen.client.id, partition) >= proto::rendezvous_score(sure.client.id, partition),
           "passed over its key's owner");
  }

  bool may_have_been_full(const Peer& peer) const {
    if (peer.type == kWaitingPeer && history_.waits_without_end) return false;
    if (history_.may_be_replaced(sent_) && !history_.memory_is_short) return false;
    const bool is_waited_for = history_.waits_without_end && !sent_.is_reply;
    if (peer.type == kDefaultPeer && (is_waited_for || !history_.memory_is_short)) return false;
    return std::ranges::any_of(peer.backups, [&](const Period& backup) { return is_current(backup); });
  }

  bool may_have_left_it_unwritten(const Peer& peer) const { return peer.drains.back() < sent_.routed_by; }

  Excuses excuses_for_missing(const Peer& peer) const {
    Excuses excuses;
    const bool picks_any = way_ == Way::kAny || (way_ == Way::kOwner && !sent_.key);
    const bool all_may_be_full =
        std::ranges::all_of(sure_, [&](const Peer* each) { return may_have_been_full(*each); });
    excuses.allow(DropReason::kAllFull, picks_any && may_have_been_full(peer) && all_may_be_full);
    excuses.allow(DropReason::kQueueFull, !picks_any && may_have_been_full(peer));
    excuses.allow(DropReason::kSuperseded, may_be_superseded(peer));
    excuses.allow(DropReason::kExpired, may_have_expired(peer));
    excuses.allow(DropReason::kPeerGone, may_have_left_it_unwritten(peer));
    excuses.allow(DropReason::kClosing, may_have_left_it_unwritten(peer) && peer.forgotten_at >= history_.stopped_at);
    return excuses;
  }

  Excuses excuses_for_finding_nobody() const {
    Excuses excuses;
    excuses.allow(DropReason::kNotConnected, way_ == Way::kDirect);
    if (way_ == Way::kDirect) return excuses;
    excuses.allow(DropReason::kNoReceiver, true);
    excuses.allow(DropReason::kRoutingOff, true);
    excuses.allow(DropReason::kKeyNotTaken, sent_.key.has_value());
    for (const RulesVersion& rules : history_.rules) {
      excuses.allow(DropReason::kNoRule, is_current(rules) && rules.target[sent_.way] == 0);
    }
    return excuses;
  }

  const History& history_;
  const std::uint64_t id_;
  const Sent& sent_;
  const Way way_;
  const bool clock_stands_in_a_turn_;
  const bool may_have_a_successor_;
  std::vector<const Peer*> sure_;
  std::vector<const Peer*> possible_;
};

void check_counters(const Losses& losses, std::uint32_t type, const rig::Rig& broker) {
  std::uint64_t counted = 0;
  for (std::size_t reason = 0; reason < kDropReasonNames.size(); ++reason) {
    const std::uint64_t count = broker.drops(static_cast<DropReason>(reason), type);
    counted += count;
    if (count <= losses.most_by_reason[reason]) continue;
    throw std::logic_error(fmt::format("type {} has {} drops as {}, which can explain {} at most", type, count,
                                       kDropReasonNames[reason], losses.most_by_reason[reason]));
  }
  if (counted >= losses.least && counted <= losses.most) return;
  throw std::logic_error(
      fmt::format("type {} has {} drops counted, but {} to {} were lost", type, counted, losses.least, losses.most));
}

}  // namespace

void check_against_model(const History& history, const rig::Rig& broker) {
  std::array<Losses, kWays.size()> losses;
  std::map<const Peer*, std::uint64_t> missed_for_room;
  for (const auto& [id, sent] : history.sent) {
    const MessageCheck check(history, id, sent, broker.clock.each_reading == dataplane::Duration());
    check.check_deliveries();
    if (!history.is_retained(sent)) check.count_losses(losses[sent.way], missed_for_room);
  }
  for (std::size_t way = 0; way < kWays.size(); ++way) {
    if (!history.is_retained({.way = way})) check_counters(losses[way], kFirstType + way, broker);
  }
  for (const DropReason reason : {DropReason::kNoReceiver, DropReason::kRoutingOff, DropReason::kKeyNotTaken}) {
    rig::require(!history.has_retain || broker.drops(reason, kFirstType + kRetainedWay) == 0,
                 "a retained message with no receiver was counted as a drop");
  }
  for (const auto& [peer, missed] : missed_for_room) {
    rig::require(!peer->wants_loss_notices || peer->told_losses >= missed, "a peer was not told of all that it missed");
  }
}

}  // namespace mx::sim
