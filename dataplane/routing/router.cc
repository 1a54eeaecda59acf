#include "dataplane/routing/router.h"

#include "proto/invariant.h"
#include "proto/rendezvous.h"
#include "proto/reserved.h"

namespace mx::dataplane {
namespace {

// From this many peers on, looking at them all is slow enough to check the time after.
constexpr std::size_t kManyPeers = 256;

// The best so far for ANY: a candidate before a last resort, then the most room, then the least recently served.
struct AnyChoice {
  void consider(Peer* peer, Room room) {
    if (!peer->paths.any && !peer->paths.last_resort) return;
    const std::tuple rank(room == Room::kFullDrop, !peer->paths.any, std::max(room, Room::kBlocked), peer->served);
    if (best != nullptr && rank > best_rank) return;
    best = peer;
    best_rank = rank;
  }
  Peer* best = nullptr;
  std::tuple<bool, bool, Room, std::int64_t> best_rank;
};

}  // namespace

// All of the common path is inlined here; what is rare says `noinline`.
[[gnu::flatten]] const Decision& Router::route(const proto::Envelope& message, const MessageType& type) {
  begin(message);
  if (type.is_fresh) [[unlikely]] {
    decision_.freshness = Freshness::of(message, type);
  }
  if (message.to != 0) {
    route_to_instance();
  } else if (message.key.size() > proto::kMaxKeyBytes) [[unlikely]] {
    fail(DropReason::kKeyTooLong, true);
  } else if (message.has_override_rules) [[unlikely]] {
    route_by_override_rules();
  } else if (message.type <= proto::message_type::kLastReserved) [[unlikely]] {
    route_protocol_message();
  } else if (type.rules.empty()) [[unlikely]] {
    const bool known = type.index != kUnknownType;
    fail(known ? DropReason::kNoRule : DropReason::kUnknownType, known);
  } else {
    for (const Rule& rule : type.rules) apply({rule, message.type, Purpose::kDelivery, rule.reports});
    decision_.goes_alone |= type.may_repeat;  // a peer's two copies must stay side by side, or its order would break
  }
  if (decision_.report.wanted) [[unlikely]] {
    decision_.handling.on_loss = Handling::OnLoss::kCount;  // a message has one report at most
    decision_.report.reached_others = !decision_.recipients.empty();
  }
  return decision_;
}

// The same cases as route(), as far as they lead to rules.
bool Router::find_subscribers_ahead(const proto::Envelope& message, const MessageType& type,
                                    std::unique_ptr<PendingKey>& pending) {
  if (message.to != 0 || message.key.size() > proto::kMaxKeyBytes) return true;
  if (message.has_override_rules) [[unlikely]] {
    std::vector<Rule> rules;
    for (const auto& wire_rule : parser_.parsed().override_rrules()) rules.push_back(rules_->compile(wire_rule));
    return keys_.prepare(message.key, message.type, rules, pending);
  }
  if (message.type != proto::message_type::kSearch)
    return keys_.prepare(message.key, message.type, type.rules, pending);
  std::uint64_t wanted = 0;
  if (!proto::read_number_field(message.message, 1, wanted)) return true;
  const MessageType& sought = rules_->find_type(static_cast<std::uint32_t>(wanted));
  return sought.rules.empty() || keys_.prepare(message.key, sought.number, std::span(sought.rules).first(1), pending);
}

const Decision& Router::route_marker(const proto::Envelope& marker, std::span<const TypeIndex> types,
                                     std::span<const std::uint64_t> addressees) {
  begin(marker);
  decision_.goes_alone = decision_.may_have_been_slow = true;
  std::vector<bool> is_target(rules_->peer_types().size());
  for (const TypeIndex type : types) {
    for (const Rule& rule : rules_->types()[type].rules) is_target[rule.peer_type_index] = true;
  }
  std::vector<Peer*> peers;
  for (const PeerTypeIndex type : peers_.connected_types()) {
    if (!is_target[type] && !is_target[kAllPeerTypes]) continue;
    std::ranges::copy(peers_.group(type)->members(), std::back_inserter(peers));
  }
  for (const std::uint64_t id : addressees) {
    if (Peer* const peer = peers_.find(id)) peers.push_back(peer);
  }
  std::ranges::sort(peers, {}, &Peer::id);
  peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
  for (Peer* const peer : peers) {
    if (peer->takes_markers && peer->queue.room != Room::kFullDrop) add_recipient(*peer, peer->queue.room);
  }
  return decision_;
}

const Decision& Router::refuse(const proto::Envelope& message, const MessageType& type, DropReason reason,
                               bool reports) {
  begin(message);
  if (reports) {
    fail(reason, type.index != kUnknownType);
  } else {
    drop({reason});
  }
  return decision_;
}

void Router::begin(const proto::Envelope& message) {
  message_ = &message;
  key_use_.kind = KeyUse::Kind::kNone;
  decision_.recipients.clear();
  decision_.types_to_report_on_loss.clear();
  decision_.handling = {};
  decision_.freshness = {};
  room_ = &QueueStatus::room;
  decision_.goes_alone = decision_.may_have_been_slow = false;
  decision_.is_repeatable = true;
  if (decision_.backed_up_recipients == 0 && decision_.drops.empty()) [[likely]] {
    return;
  }
  decision_.backed_up_recipients = 0;
  decision_.waits_for.clear();
  decision_.drops.clear();
  decision_.report.clear();
}

void Router::route_to_instance() {
  const proto::Envelope& message = *message_;
  const bool is_reply = message.references != 0;
  decision_.handling.is_urgent = is_reply || message.type <= proto::message_type::kLastReserved;
  Peer* const peer = peers_.find(message.to);
  Room room = Room::kFullDrop;
  if (peer != nullptr) room = decision_.handling.is_urgent ? peer->queue.urgent_room : peer->queue.room;
  if (room == Room::kFullHold && is_reply && !rules_->peer_types()[peer->type].queue.waits_with_replies)
    room = Room::kFullDrop;
  if (room != Room::kFullDrop) [[likely]] {
    if (message.report_delivery_error) report_on_loss(message.include_original);
    return add_recipient(*peer, room);
  }
  drop({peer != nullptr ? DropReason::kQueueFull : DropReason::kNotConnected,
        peer != nullptr ? peer->type : kNoPeerType, message.to, peer, message.report_delivery_error});
  if (!message.report_delivery_error) return;
  decision_.report.wanted = true;
  decision_.report.failed_to = message.to;
  decision_.report.includes_original = message.include_original;
}

[[gnu::noinline]] void Router::route_by_override_rules() {
  decision_.goes_alone = true;
  for (const auto& wire_rule : parser_.parsed().override_rrules()) {
    Rule rule = rules_->compile(wire_rule);
    rule.from_file = false;
    apply({rule, message_->type, Purpose::kDelivery, rule.reports});
  }
}

// Heartbeats and control requests do not get here: Screening takes them.
[[gnu::noinline]] void Router::route_protocol_message() {
  using namespace proto::message_type;
  decision_.goes_alone = true;
  switch (message_->type) {
    case kDeliveryError:
      return;
    case kSearch:
      return route_search();
    case kPing:
    case kRecordingRecord:
    case kConfirmation:
    case kMarkerStatus:
    case kRecordingStatus:
    case kRulesStatus:
    case kPeerStatus:
      return fail(DropReason::kNoRule, true);
    default:
      return fail(DropReason::kUnknownType, false);
  }
}

void Router::route_search() {
  std::uint64_t wanted = 0;
  if (!proto::read_number_field(message_->message, 1, wanted)) return fail(DropReason::kProtocolError, false);
  const MessageType& type = rules_->find_type(static_cast<std::uint32_t>(wanted));
  if (type.rules.empty()) return fail(DropReason::kNoRule, false);
  apply({type.rules.front(), type.number, Purpose::kSearch, true});
}

void Router::apply(const Application& application) {
  const Rule& rule = application.rule;
  const bool is_search = application.purpose == Purpose::kSearch;
  std::optional<DropReason> failure = DropReason::kNoReceiver;
  bool reports = application.reports;
  room_ = rule.is_latest && decision_.freshness.may_be_replaced ? &QueueStatus::latest_room : &QueueStatus::room;
  if (rule.peer_type_index == kAllPeerTypes) [[unlikely]] {
    failure = apply_to_all_types(application);
    reports = is_search;
  } else if (PeerGroup* const group = peers_.group(rule.peer_type_index)) {
    failure = apply_to_group(application, *group);
  }
  if (failure && failure != DropReason::kQueueFull) [[unlikely]] {
    const bool is_loss = !decision_.freshness.is_retained || rule.whom != Whom::kAll;
    reports &= is_loss;
    drop({*failure, rule.peer_type_index, 0, std::exchange(passed_over_, nullptr), reports, rule.is_error, is_loss});
  }
  if (!reports) return;
  const bool includes_original = is_search ? message_->include_original : rule.includes_original;
  if (!failure) [[likely]] {
    decision_.types_to_report_on_loss.push_back(rule.peer_type);
    return report_on_loss(includes_original);
  }
  decision_.report.wanted = true;
  decision_.report.failed_types.push_back(rule.peer_type);
  decision_.report.includes_original |= includes_original;
}

[[gnu::noinline]] std::optional<DropReason> Router::apply_to_all_types(const Application& application) {
  const Rule& rule = application.rule;
  std::optional<DropReason> failure = DropReason::kNoReceiver;
  for (const PeerTypeIndex type : peers_.connected_types()) {
    if (rules_->peer_types()[type].number <= proto::peer_type::kLastReserved) continue;
    const Application quiet{rule, application.key_type, application.purpose, false};
    const std::optional<DropReason> result = apply_to_group(quiet, *peers_.group(type));
    if (result == DropReason::kAllFull)
      drop({*result, type, 0, std::exchange(passed_over_, nullptr), false, rule.is_error});
    if (failure && failure != DropReason::kQueueFull) failure = result;
    if (!result) failure.reset();
    if (failure == DropReason::kAllFull) failure = DropReason::kQueueFull;
  }
  return failure;
}

std::optional<DropReason> Router::apply_to_group(const Application& application, PeerGroup& group) {
  const Subscribers subscribers = find_subscribers(group, application.key_type);
  if (subscribers.peers.empty()) return DropReason::kKeyNotTaken;
  const Whom whom = application.rule.whom;
  if (whom == Whom::kOwner && message_->has_key) return give_to_owner(application, group, subscribers);
  if (application.purpose == Purpose::kSearch) return give_to_all(application, subscribers, &Paths::any);
  return whom == Whom::kAll ? give_to_all(application, subscribers, &Paths::all) : give_to_any(group, subscribers);
}

Router::Subscribers Router::find_subscribers(PeerGroup& group, std::uint32_t type) {
  if (!message_->has_key) return {group.members(), true};
  MX_INVARIANT(keys_.is_prepared_for(message_->key));
  const KeyLookup::Answer* const answer = keys_.answer_for(group);
  if (answer == nullptr) return {group.members(), true};
  decision_.may_have_been_slow |= keys_.has_searched();
  const KeyUse::Kind kind = key_use_.kind == KeyUse::Kind::kNone ? KeyUse::Kind::kOneLookup : KeyUse::Kind::kMore;
  key_use_ = {kind, type, answer->index, group.version(), answer->subscribers};
  return {key_use_.subscribers, false};
}

std::optional<DropReason> Router::give_to_all(const Application& application, Subscribers subscribers,
                                              bool Paths::*path) {
  decision_.may_have_been_slow |= subscribers.peers.size() >= kManyPeers;
  if (std::ranges::none_of(subscribers.peers, [&](const Peer* peer) { return peer->paths.*path; }))
    path = &Paths::last_resort;
  const std::size_t earlier_recipients = decision_.recipients.size();
  const std::size_t earlier_drops = decision_.drops.size();
  for (Peer* peer : subscribers.peers) {
    if (!(peer->paths.*path)) continue;
    if (room_of(*peer) != Room::kFullDrop) [[likely]] {
      add_recipient(*peer, room_of(*peer));
    } else {
      drop_for_full_peer(application, *peer);
    }
  }
  const std::span<Drop> drops = std::span(decision_.drops).subspan(earlier_drops);
  if (decision_.recipients.size() == earlier_recipients)
    return drops.empty() ? DropReason::kRoutingOff : DropReason::kQueueFull;
  for (Drop& drop : drops) drop.is_reported = false;  // the sender hears only of a rule that reached nobody
  return std::nullopt;
}

std::optional<DropReason> Router::give_to_any(PeerGroup& group, Subscribers subscribers) {
  Peer* chosen = subscribers.are_everyone ? group.least_recently_served() : nullptr;
  while (chosen != nullptr && room_of(*chosen) > Room::kBlocked) chosen = chosen->later;
  if (chosen == nullptr) {
    decision_.may_have_been_slow |= subscribers.peers.size() >= kManyPeers;
    AnyChoice choice;
    for (Peer* peer : subscribers.peers) choice.consider(peer, room_of(*peer));
    chosen = choice.best;
  }
  if (chosen == nullptr) return DropReason::kRoutingOff;
  if (room_of(*chosen) == Room::kFullDrop) {
    passed_over_ = chosen;
    return DropReason::kAllFull;
  }
  group.mark_served(*chosen);
  add_recipient(*chosen, room_of(*chosen));
  decision_.is_repeatable &= subscribers.peers.size() == 1;
  return std::nullopt;
}

std::optional<DropReason> Router::give_to_owner(const Application& application, PeerGroup& group,
                                                Subscribers subscribers) {
  const Rule& rule = application.rule;
  key_use_.kind = KeyUse::Kind::kMore;
  const std::uint32_t partition = proto::partition_of(message_->key, rule.partitions);
  // An override rule can name any number of partitions, so it gets no table.
  const bool has_table = subscribers.are_everyone && rule.from_file;
  Peer* const owner = has_table ? group.owner(partition, rule.partitions) : choose_owner(subscribers.peers, partition);
  decision_.may_have_been_slow |= !has_table && subscribers.peers.size() >= kManyPeers;
  if (owner == nullptr) return DropReason::kRoutingOff;
  if (room_of(*owner) == Room::kFullDrop) {
    drop_for_full_peer(application, *owner);
    return DropReason::kQueueFull;
  }
  add_recipient(*owner, room_of(*owner));
  return std::nullopt;
}

void Router::add_recipient(Peer& peer, Room room) {
  decision_.recipients.push_back(&peer);
  if (room == Room::kFlowing) [[likely]] {
    return;
  }
  ++decision_.backed_up_recipients;
  if (room == Room::kFullHold) decision_.waits_for.push_back(&peer);
  // A queue that drops is filled one frame at a time, so that it is full at exactly its limit.
  decision_.goes_alone |=
      room == Room::kFullHold || (!rules_->peer_types()[peer.type].queue.waits && room_ == &QueueStatus::room);
}

void Router::report_on_loss(bool includes_original) {
  using enum Handling::OnLoss;
  decision_.handling.on_loss = std::max(decision_.handling.on_loss, includes_original ? kReportWithOriginal : kReport);
}

void Router::drop_for_full_peer(const Application& application, Peer& peer) {
  drop({DropReason::kQueueFull, peer.type, peer.id, &peer, application.reports, application.rule.is_error});
}

[[gnu::noinline]] void Router::fail(DropReason reason, bool is_known_type) {
  drop({.reason = reason, .is_reported = true});
  decision_.report.wanted = true;
  decision_.report.is_known_type = is_known_type;
  decision_.report.includes_original = message_->include_original;
}

[[gnu::noinline]] void Router::drop(Drop drop) {
  decision_.is_repeatable = false;
  decision_.drops.push_back(drop);
}

}  // namespace mx::dataplane
