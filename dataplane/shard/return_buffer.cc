#include "dataplane/shard/return_buffer.h"

#include "dataplane/routing/key_lookup.h"
#include "proto/reserved.h"

namespace mx::dataplane {
namespace {

constexpr std::size_t kKeptBlockBytes = 64 * 1024;
constexpr std::size_t kReplayedBytesPerTurn = 64 * 1024;
constexpr Duration kPatienceWithDroppingQueue = std::chrono::seconds(1);

bool found_nobody(DropReason reason) {
  return reason == DropReason::kNoReceiver || reason == DropReason::kRoutingOff || reason == DropReason::kKeyNotTaken ||
         reason == DropReason::kNotConnected;
}

bool rule_suits(const Rule& rule, const Peer& peer, const RulesTable& rules) {
  return rule.names(peer.type, rules.peer_types()[peer.type].number) &&
         (rule.whom == Whom::kAll ? peer.paths.all : peer.paths.any);
}

}  // namespace

ReturnBuffer::ReturnBuffer(ShardContext& context, Connections& connections, Mailboxes& mail, Losses& losses,
                           Forwarder& forwarder, RecordBuffer& recording)
    : context_(context),
      connections_(connections),
      mail_(mail),
      losses_(losses),
      forwarder_(forwarder),
      recording_(recording),
      most_bytes_(std::min(kMostBytes, context.settings.max_memory_bytes / 8) / context.settings.shards) {}

bool ReturnBuffer::holds(Connection& sender) {
  const auto may_have_some = [&](const Replay& replay) {
    return std::ranges::any_of(std::array{replay.type, kAllPeerTypes}, [&](PeerTypeIndex type) {
      const auto first = first_kept_.find({sender.peer_id, type});
      return first != first_kept_.end() && first->second < replay.end;
    });
  };
  if (bytes_ < most_bytes_ && std::ranges::none_of(replays_, may_have_some)) return false;
  held_.push_back(connections_.hold(sender));
  return true;
}

const Decision& ReturnBuffer::keep(const Connection& sender, const Run& frame, const proto::Envelope& message,
                                   const MessageType& type, const Decision& decision) {
  const std::span<const Rule> rules = message.to == 0 ? type.rules : std::span<const Rule>();
  if (message.has_override_rules || rules.size() > 64 || message.key.size() > proto::kMaxKeyBytes) {
    return decision;
  }
  // A confirmed batch goes again by itself when it is reported.
  if (message.has_confirm && decision.recipients.empty()) return decision;
  Kept kept{.type = &type,
            .routed_at = context_.now,
            .from = context_.rules->peer_types()[sender.peer_type].number,
            .dialect = frame.dialect};
  decision_ = decision;
  std::erase_if(decision_.drops, [&](const Drop& drop) {
    if (!found_nobody(drop.reason) || !drop.is_loss || message.has_confirm) return false;
    kept.reason = drop.reason;
    if (message.to != 0) kept.open_rules = 1;
    for (std::size_t index = 0; index < rules.size(); ++index) {
      if (rules[index].peer_type_index != drop.peer_type) continue;
      kept.open_rules |= std::uint64_t{1} << index;
      std::erase(decision_.report.failed_types, rules[index].peer_type);
    }
    return true;
  });
  const bool is_replayed_to_all = type.retain_bytes == 0 && std::ranges::count(rules, Whom::kAll, &Rule::whom) > 0;
  if (kept.open_rules == 0 && !is_replayed_to_all) return decision;
  decision_.report.reached_others = true;  // as it yet may
  if (kept.open_rules != 0) {
    decision_.report.wanted = !decision_.report.failed_types.empty();
    decision_.handling.on_loss = Handling::OnLoss::kCount;
  }
  if (message.to != 0) wanted_ids_.insert(message.to);
  for (const Rule& rule : rules) wanted_types_.insert(rule.peer_type_index);
  if (rules_.empty() || rules_.back() != context_.rules) rules_.push_back(context_.rules);
  kept.frame = store(frame.bytes);
  if (message.to != 0) first_kept_.try_emplace({sender.peer_id, kAllPeerTypes}, kept_.size());
  for (const Rule& rule : rules) first_kept_.try_emplace({sender.peer_id, rule.peer_type_index}, kept_.size());
  kept_.push_back(kept);
  return decision_;
}

std::string_view ReturnBuffer::store(std::string_view frame) {
  if (blocks_.empty() || blocks_.back()->spare() < frame.size()) {
    blocks_.push_back(context_.pool.allocate(std::max(frame.size(), kKeptBlockBytes)));
    bytes_ += blocks_.back()->capacity;
  }
  bytes_ += sizeof(Kept) + sizeof(std::uint64_t);  // and perhaps an id
  blocks_.back()->append(frame);
  return {blocks_.back()->end() - frame.size(), frame.size()};
}

void ReturnBuffer::release_memory() {
  for (Block* const block : std::exchange(blocks_, {})) context_.pool.release(block);
  kept_ = {};
  rules_.clear();
  wanted_ids_ = visitors_ = {};
  first_kept_ = {};
}

void ReturnBuffer::note_newcomer(const Peer& peer) {
  if (stage_ != Stage::kOpen || context_.now >= ends_at_) return;
  const bool is_first_visit = visitors_.insert(peer.id).second;
  if (wanted_types_.contains(peer.type) || wanted_types_.contains(kAllPeerTypes) || wanted_ids_.contains(peer.id))
    replays_.push_back({.id = peer.id,
                        .connection = peer.connection,
                        .type = peer.type,
                        .is_first_visit = is_first_visit,
                        .end = kept_.size(),
                        .moved_at = context_.now});
}

bool ReturnBuffer::work() {
  if (!replays_.empty()) {
    // None passes another of its type, or two peers would get the messages of one OWNER key side by side.
    TypeSet waiting;
    const auto ready = std::ranges::find_if(replays_, [&](const Replay& one) {
      return !waiting.contains(one.type) && (!must_wait(one) || (waiting.insert(one.type), false));
    });
    if (ready == replays_.end()) return false;
    if (!replay(*ready)) return true;
    replays_.erase(ready);
    connections_.release_all(held_);
    return true;
  }
  if (stage_ == Stage::kOpen && context_.now >= ends_at_) stage_ = Stage::kReporting;
  const bool releases = !held_.empty() && (stage_ != Stage::kOpen || bytes_ < most_bytes_);
  if (releases) connections_.release_all(held_);
  return (stage_ == Stage::kReporting && report_open_rules()) || releases;
}

void ReturnBuffer::finish() {
  while (!replays_.empty()) {
    if (replay(replays_.front())) replays_.pop_front();
  }
  while (stage_ != Stage::kOver) report_open_rules();
  connections_.release_all(held_);
}

// A queue that drops would lose most of a replay that came at once, so it is filled only as its socket takes it.
bool ReturnBuffer::must_wait(const Replay& replay) const {
  const Peer* const peer = context_.peers.find(replay.id, replay.connection);
  if (peer == nullptr) return false;
  if (mail_.over_credit(peer->connection.shard) || peer->queue.room == Room::kFullHold) return true;
  return !context_.rules->peer_types()[peer->type].queue.waits && peer->queue.room != Room::kFlowing &&
         context_.now - replay.moved_at < kPatienceWithDroppingQueue;
}

// Their senders are held meanwhile, so no newer message is ahead of these.
bool ReturnBuffer::replay(Replay& replay) {
  Peer* const peer = context_.peers.find(replay.id, replay.connection);
  if (peer != nullptr && peer->queue.room == Room::kFlowing) replay.moved_at = context_.now;
  MatchAllowance allowance(context_.shared.clock, KeyLookup::kTimeInATurn);
  for (std::size_t bytes = 0; peer != nullptr && replay.next < replay.end; ++replay.next) {
    if (bytes >= kReplayedBytesPerTurn || allowance.used_up()) return false;
    Kept& kept = kept_[replay.next];
    bytes += kept.frame.size();
    proto::Envelope message;
    context_.spare_parser.read(kept.frame.substr(proto::kHeaderBytes), message);
    std::uint64_t suited = message.to == peer->id ? kept.open_rules : 0;
    for (std::size_t index = 0; message.to == 0 && index < kept.type->rules.size(); ++index) {
      const Rule& rule = kept.type->rules[index];
      if (rule.whom == Whom::kAll && kept.type->retain_bytes != 0) continue;  // the snapshot has each key's last
      const bool is_due = (kept.open_rules >> index & 1) != 0 || (rule.whom == Whom::kAll && replay.is_first_visit);
      if (is_due && rule_suits(rule, *peer, *context_.rules)) suited |= std::uint64_t{1} << index;
    }
    if (suited == 0) continue;
    if (const KeyFilter* const filter = message.to == 0 && message.has_key ? peer->filter_for(message.type) : nullptr) {
      const std::optional<bool> takes = filter->takes(message.key, replay.patterns_tried, allowance);
      if (!takes) return false;
      replay.patterns_tried = 0;
      if (!*takes) continue;
    }
    kept.open_rules &= ~suited;
    give(kept, message, *peer);
  }
  return true;
}

void ReturnBuffer::give(const Kept& kept, const proto::Envelope& message, Peer& peer) {
  const Freshness freshness = Freshness::of(message, *kept.type);
  const bool is_latest = freshness.may_be_replaced && context_.rules->keeps_latest(*kept.type, peer.type);
  if ((is_latest ? peer.queue.latest_room : peer.queue.room) == Room::kFullDrop)
    return drop(kept, message, {DropReason::kQueueFull, peer.type, peer.id, &peer});
  if (recording_.on()) recording_.add(message, {kept.from, peer.id, context_.rules->peer_types()[peer.type].number});
  Run frame{.bytes = kept.frame,
            .dialect = kept.dialect,
            .is_batch = message.has_batch,
            .handling = {.is_urgent = message.to != 0 && message.references != 0}};
  frame.set_freshness(freshness, kept.routed_at);
  const Recipient recipient{peer.connection, peer.type};
  if (peer.connection.shard == context_.shard) return forwarder_.deliver(frame, {&recipient, 1});
  mail_.post_frames(peer.connection.shard, frame, {&recipient, 1});
}

void ReturnBuffer::drop(const Kept& kept, const proto::Envelope& message, const Drop& drop) {
  losses_.count(drop, message);
  if (!recording_.on()) return;
  recording_.add(message, {kept.from, drop.recipient_id, context_.rules->peer_types()[drop.peer_type].number,
                           drop.reason, drop.is_reported && message.sender != 0});
}

bool ReturnBuffer::report_open_rules() {
  for (std::size_t bytes = 0; !kept_.empty(); kept_.pop_front()) {
    if (bytes >= kReplayedBytesPerTurn) return true;
    const Kept& kept = kept_.front();
    bytes += kept.frame.size();
    if (kept.open_rules == 0) continue;
    const std::string_view body = kept.frame.substr(proto::kHeaderBytes);
    proto::Envelope message;
    context_.spare_parser.read(body, message);
    Report report;
    if (message.to != 0) {
      const bool reports = message.report_delivery_error;
      drop(kept, message, {kept.reason, kNoPeerType, message.to, nullptr, reports});
      report = {.wanted = reports, .includes_original = message.include_original, .failed_to = message.to};
    }
    for (std::size_t index = 0; message.to == 0 && index < kept.type->rules.size(); ++index) {
      const Rule& rule = kept.type->rules[index];
      const bool is_open = (kept.open_rules >> index & 1) != 0;
      const bool reports = rule.reports && rule.peer_type_index != kAllPeerTypes;
      report.reached_others |= !is_open;
      if (is_open) drop(kept, message, {kept.reason, rule.peer_type_index, 0, nullptr, reports, rule.is_error});
      if (!is_open || !reports) continue;
      report.wanted = true;
      report.failed_types.push_back(rule.peer_type);
      report.includes_original |= rule.includes_original;
    }
    if (report.wanted && mail_.over_credit(losses_.send_report(report, message, body))) bytes = kReplayedBytesPerTurn;
  }
  const bool had_any = !blocks_.empty();
  release_memory();
  stage_ = Stage::kOver;
  return had_any;
}

}  // namespace mx::dataplane
