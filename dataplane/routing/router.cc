#include "dataplane/routing/router.h"

#include "proto/rendezvous.h"
#include "proto/reserved.h"

namespace mx::dataplane {
namespace {

// From this many peers on, looking at them all is slow enough to check the time after.
constexpr std::size_t kManyPeers = 256;

// The best so far for ANY: a candidate before a last resort, room before waiting, then the least recently served.
struct AnyChoice {
  void consider(Peer* peer) {
    if (!peer->paths.any && !peer->paths.last_resort) return;
    const int rank = (peer->room == Room::kFull ? 4 : 0) + (peer->paths.any ? 0 : 2) + (peer->has_room() ? 0 : 1);
    if (best != nullptr && std::pair(rank, peer->served) > std::pair(best_rank, best->served)) return;
    best = peer;
    best_rank = rank;
  }
  Peer* best = nullptr;
  int best_rank = 0;
};

}  // namespace

// All of the common path is inlined here; what is rare says `noinline`.
[[gnu::flatten]] bool Router::route(const Incoming& incoming) {
  const proto::Envelope& message = incoming.message;
  repeatable_ = true;
  key_use_.times = 0;
  bool alone = false;
  if (message.to != 0) {
    route_to_instance(incoming);
  } else if (message.key.size() > proto::kMaxKeyBytes) [[unlikely]] {
    fail(incoming, DropReason::kKeyTooLong, true);
  } else if (message.has_override_rules) [[unlikely]] {
    route_by_override_rules(incoming);
    alone = true;
  } else if (message.type <= proto::message_type::kLastReserved) [[unlikely]] {
    route_protocol_message(incoming);
    alone = true;
  } else if (incoming.type.rules.empty()) [[unlikely]] {
    const bool known = incoming.type.index != kUnknownType;
    fail(incoming, known ? DropReason::kNoRule : DropReason::kUnknownType, known);
  } else {
    for (const Rule& rule : incoming.type.rules)
      apply({incoming, rule, message.type, Purpose::kDelivery, rule.reports});
    alone = incoming.type.may_repeat;  // a peer's two copies must stay side by side, or its order would break
  }
  finish(incoming, alone);
  return repeatable_ && forwarder_.has_open_run();
}

void Router::refuse(const Incoming& incoming, DropReason reason, bool reports) {
  if (reports) {
    fail(incoming, reason, incoming.type.index != kUnknownType);
  } else {
    drop(incoming, reason, kNoPeerType, 0, false);
  }
  finish(incoming, true);
}

void Router::finish(const Incoming& incoming, bool alone) {
  if (records_.on()) [[unlikely]] {
    for (const Peer* peer : forwarder_.recipients()) record(incoming, {.recipient = peer->id}, peer->type);
  }
  forwarder_.send(incoming.frame, alone);
  if (report_.wanted) [[unlikely]] {
    send_report(incoming);
    report_.clear();
  }
}

void Router::route_to_instance(const Incoming& incoming) {
  const proto::Envelope& message = incoming.message;
  Peer* const peer = context_.peers.find(message.to);
  if (peer != nullptr && peer->room != Room::kFull) [[likely]] {
    return forwarder_.add_recipient(*peer);
  }
  if (peer != nullptr) forwarder_.note_drop(*peer);
  drop(incoming, peer != nullptr ? DropReason::kQueueFull : DropReason::kNotConnected,
       peer != nullptr ? peer->type : kNoPeerType, message.to, message.report_delivery_error);
  if (!message.report_delivery_error) return;
  report_.wanted = true;
  report_.failed_to = message.to;
  report_.includes_original = message.include_original;
}

[[gnu::noinline]] void Router::route_by_override_rules(const Incoming& incoming) {
  for (const auto& wire_rule : parser_.parsed().override_rrules()) {
    Rule rule = context_.rules->compile(wire_rule);
    rule.from_file = false;
    apply({incoming, rule, incoming.message.type, Purpose::kDelivery, rule.reports});
  }
}

// Heartbeats and control requests do not get here: the reader takes them.
[[gnu::noinline]] void Router::route_protocol_message(const Incoming& incoming) {
  using namespace proto::message_type;
  switch (incoming.message.type) {
    case kDeliveryError:
      return;
    case kSearch:
      return route_search(incoming);
    case kPing:
    case kRecordingRecord:
    case kConfirmation:
    case kRecordingStatus:
    case kRulesStatus:
    case kPeerStatus:
      return fail(incoming, DropReason::kNoRule, true);
    default:
      return fail(incoming, DropReason::kUnknownType, false);
  }
}

void Router::route_search(const Incoming& incoming) {
  std::uint64_t wanted = 0;
  if (!proto::read_number_field(incoming.message.message, 1, wanted)) {
    return fail(incoming, DropReason::kProtocolError, false);
  }
  const MessageType& type = context_.rules->find_type(static_cast<std::uint32_t>(wanted));
  if (type.rules.empty()) return fail(incoming, DropReason::kNoRule, false);
  apply({incoming, type.rules.front(), type.number, Purpose::kSearch, true});
}

void Router::apply(const Application& application) {
  const Rule& rule = application.rule;
  std::optional<DropReason> failure = DropReason::kNoReceiver;
  bool reports = application.reports;
  if (rule.peer_type_index == kAllPeerTypes) [[unlikely]] {
    failure = apply_to_all_types(application);
    reports = application.purpose == Purpose::kSearch;
  } else if (PeerGroup* const group = context_.peers.group(rule.peer_type_index)) {
    failure = apply_to_group(application, *group);
  }
  if (!failure) [[likely]] {
    return;
  }
  if (failure != DropReason::kQueueFull) {
    drop(application.incoming, *failure, rule.peer_type_index, 0, reports, rule.is_error);
  }
  if (!reports) return;
  report_.wanted = true;
  report_.failed_types.push_back(rule.peer_type);
  report_.includes_original |=
      application.purpose == Purpose::kSearch ? application.incoming.message.include_original : rule.includes_original;
}

[[gnu::noinline]] std::optional<DropReason> Router::apply_to_all_types(const Application& application) {
  const Rule& rule = application.rule;
  std::optional<DropReason> failure = DropReason::kNoReceiver;
  for (const PeerTypeIndex type : context_.peers.connected_types()) {
    if (context_.rules->peer_types()[type].number <= proto::peer_type::kLastReserved) continue;
    const Application quiet{application.incoming, rule, application.key_type, application.purpose, false};
    const std::optional<DropReason> result = apply_to_group(quiet, *context_.peers.group(type));
    if (result == DropReason::kAllFull) drop(application.incoming, *result, type, 0, false, rule.is_error);
    if (failure && failure != DropReason::kQueueFull) failure = result;
    if (!result) failure.reset();
    if (failure == DropReason::kAllFull) failure = DropReason::kQueueFull;
  }
  return failure;
}

std::optional<DropReason> Router::apply_to_group(const Application& application, PeerGroup& group) {
  const proto::Envelope& message = application.incoming.message;
  const Subscribers subscribers = find_subscribers(group, application.key_type, message);
  if (subscribers.peers.empty()) return DropReason::kKeyNotTaken;
  const Whom whom = application.rule.whom;
  if (whom == Whom::kOwner && message.has_key) return give_to_owner(application, group, subscribers);
  if (application.purpose == Purpose::kSearch) return give_to_all(application, subscribers, &Paths::any);
  return whom == Whom::kAll ? give_to_all(application, subscribers, &Paths::all) : give_to_any(group, subscribers);
}

Router::Subscribers Router::find_subscribers(PeerGroup& group, std::uint32_t type, const proto::Envelope& message) {
  KeyIndex* const index = message.has_key ? group.key_index(type) : nullptr;
  if (index == nullptr) return {group.members(), true};
  const KeyCache::Question question(message.key, type, group.version());
  const KeyCache::Entry* const cached = key_cache_.find(question);
  if (cached == nullptr) {
    index->find(message.key, type, group.members(), group.version(), filter_watch_, found_subscribers_);
    for (const ConnectionHandle slow : std::exchange(filter_watch_.slow_peers, {}))
      context_.tell_control(SlowFilter{slow});
    key_cache_.store(question, found_subscribers_);
    forwarder_.yield_if_turn_is_long();
  }
  key_use_ = {key_use_.times + 1, type, group.version(),
              cached != nullptr ? cached->subscribers() : found_subscribers_};
  return {key_use_.subscribers, false};
}

std::optional<DropReason> Router::give_to_all(const Application& application, Subscribers subscribers,
                                              bool Paths::*path) {
  if (subscribers.peers.size() >= kManyPeers) forwarder_.yield_if_turn_is_long();
  const bool has_candidate = std::any_of(subscribers.peers.begin(), subscribers.peers.end(),
                                         [&](const Peer* peer) { return peer->paths.*path; });
  if (!has_candidate) path = &Paths::last_resort;
  // A full peer's record says whether the sender hears of it, which it does only if nobody else had room.
  Application each = application;
  if (records_.on()) [[unlikely]] {
    each.reports &= std::none_of(subscribers.peers.begin(), subscribers.peers.end(),
                                 [&](const Peer* peer) { return peer->paths.*path && peer->room != Room::kFull; });
  }
  std::optional<DropReason> failure = DropReason::kRoutingOff;
  for (Peer* peer : subscribers.peers) {
    if (!(peer->paths.*path)) continue;
    if (give_or_drop(each, *peer)) {
      failure.reset();
    } else if (failure) {
      failure = DropReason::kQueueFull;
    }
  }
  return failure;
}

std::optional<DropReason> Router::give_to_any(PeerGroup& group, Subscribers subscribers) {
  Peer* chosen = subscribers.are_everyone ? group.least_recently_served() : nullptr;
  while (chosen != nullptr && !chosen->has_room()) chosen = chosen->later;
  if (chosen == nullptr) {
    if (subscribers.peers.size() >= kManyPeers) forwarder_.yield_if_turn_is_long();
    AnyChoice choice;
    for (Peer* peer : subscribers.peers) choice.consider(peer);
    chosen = choice.best;
  }
  if (chosen == nullptr) return DropReason::kRoutingOff;
  if (chosen->room == Room::kFull) {
    forwarder_.note_drop(*chosen);  // it was its turn
    return DropReason::kAllFull;
  }
  group.mark_served(*chosen);
  forwarder_.add_recipient(*chosen);
  repeatable_ &= subscribers.peers.size() == 1;
  return std::nullopt;
}

std::optional<DropReason> Router::give_to_owner(const Application& application, PeerGroup& group,
                                                Subscribers subscribers) {
  const Rule& rule = application.rule;
  key_use_.times += 2;
  const std::uint32_t partition = proto::partition_of(application.incoming.message.key, rule.partitions);
  // An override rule can name any number of partitions, so it gets no table.
  const bool has_table = subscribers.are_everyone && rule.from_file;
  Peer* const owner = has_table ? group.owner(partition, rule.partitions) : choose_owner(subscribers.peers, partition);
  if (!has_table && subscribers.peers.size() >= kManyPeers) forwarder_.yield_if_turn_is_long();
  if (owner == nullptr) return DropReason::kRoutingOff;
  return give_or_drop(application, *owner) ? std::nullopt : std::optional(DropReason::kQueueFull);
}

bool Router::give_or_drop(const Application& application, Peer& peer) {
  if (peer.room != Room::kFull) [[likely]] {
    forwarder_.add_recipient(peer);
    return true;
  }
  forwarder_.note_drop(peer);
  drop(application.incoming, DropReason::kQueueFull, peer.type, peer.id, application.reports,
       application.rule.is_error);
  return false;
}

[[gnu::noinline]] void Router::fail(const Incoming& incoming, DropReason reason, bool is_known_type) {
  drop(incoming, reason, kNoPeerType, 0, true);
  report_.wanted = true;
  report_.is_known_type = is_known_type;
  report_.includes_original = incoming.message.include_original;
}

[[gnu::noinline]] void Router::drop(const Incoming& incoming, DropReason reason, PeerTypeIndex peer_type,
                                    std::uint64_t recipient, bool reports, bool is_error) {
  repeatable_ = false;
  context_.count_drop(reason, incoming.message, peer_type, is_error);
  if (!records_.on()) return;
  record(incoming, {.recipient = recipient, .drop = reason, .reported = reports && incoming.message.sender != 0},
         peer_type);
}

[[gnu::noinline]] void Router::record(const Incoming& incoming, RecordBuffer::Outcome outcome,
                                      PeerTypeIndex recipient_type) {
  repeatable_ = false;
  outcome.from_peer_type = context_.rules->peer_types()[incoming.from.peer_type].number;
  outcome.recipient_peer_type = context_.rules->peer_types()[recipient_type].number;
  records_.add(incoming.message, outcome);
}

// A report makes nobody wait, and is never reported itself.
[[gnu::noinline]] void Router::send_report(const Incoming& incoming) {
  const proto::Envelope& message = incoming.message;
  if (message.sender == 0) return;
  const proto::Envelope lost{.id = message.id, .type = proto::message_type::kDeliveryError};
  Peer* const sender = context_.peers.find(message.sender);
  if (sender == nullptr) return context_.count_drop(DropReason::kNotConnected, lost, kNoPeerType, false);
  if (!sender->has_room()) {
    forwarder_.note_drop(*sender);
    return context_.count_drop(DropReason::kQueueFull, lost, sender->type);
  }
  Block* const block = write_report(context_, report_, message, incoming.frame.bytes.substr(proto::kHeaderBytes));
  forwarder_.add_recipient(*sender);
  forwarder_.send({block->bytes(), block}, true);
  context_.pool.release(block);
}

}  // namespace mx::dataplane
