#include "dataplane/shard/snapshots.h"

#include "proto/retained_mark.h"

namespace mx::dataplane {
namespace {

constexpr std::size_t kSliceBytes = 64 * 1024;
constexpr std::size_t kSliceFrames = 512;
constexpr std::size_t kValuesSeenInASlice = 4096;
constexpr std::size_t kMostSettings = 64;
constexpr Duration kSnapshotTimeInATurn = std::chrono::microseconds(100);

}  // namespace

multiplexer::Freshness freshness_for(const RulesTable& rules, PeerTypeIndex peer_type) {
  multiplexer::Freshness freshness;
  for (const TypeIndex index : rules.keyed_types()) {
    const MessageType& type = rules.types()[index];
    if (rules.keeps_latest(type, peer_type)) freshness.add_latest_type(type.number);
    if (rules.gives_retained(type, peer_type)) freshness.add_retained_type(type.number);
  }
  return freshness;
}

Snapshots::~Snapshots() {
  for (Job& job : jobs_) close_cursor(job);
}

Snapshots::Job& Snapshots::job_of(const Connection& connection) {
  Job*& job = by_connection_[connection.handle.key()];
  if (job == nullptr) job = &jobs_.emplace_back(Job{.connection = connection.handle});
  return *job;
}

Snapshots::Setting Snapshots::setting_of(const PeerDescription& peer, ChangeNumber change) const {
  const auto is_candidate = [&](const Peer* other) { return other->id != peer.id && other->paths.all; };
  const bool takes_any =
      peer.paths.all ||
      (peer.paths.last_resort && std::ranges::none_of(context_.peers.group(peer.type)->members(), is_candidate));
  return {change, takes_any, peer.filters};
}

void Snapshots::note_newcomer(Connection& connection, ChangeNumber change) {
  if (!context_.rules->has_had_keyed_types() || connection.peer == nullptr) return;
  job_of(connection).settings = {{}, setting_of(*connection.peer, change)};
}

void Snapshots::note_update(const Peer& peer, const PeerDescription& next) {
  if (!context_.rules->has_had_keyed_types()) return;
  Job& job = job_of(connections_.at(peer.connection.stream));
  if (job.settings.empty()) job.settings.push_back(setting_of(peer, 0));
  job.unanswered = setting_of(next, context_.applied_change);
}

void Snapshots::note_answer(Connection& connection) {
  if (!context_.rules->has_had_keyed_types()) return;
  const auto found = by_connection_.find(connection.handle.key());
  if (found == by_connection_.end()) return tell(connection, true);
  Job& job = *found->second;
  if (!job.unanswered) return;
  // A peer that changes its filters and does not read would keep them all alive. It gets the whole snapshot anew.
  if (job.settings.size() == kMostSettings) {
    close_cursor(job);
    job.in_pass = 0;
    job.settings = {{}};
  }
  job.settings.push_back(*std::exchange(job.unanswered, std::nullopt));
  job.settings_passed = job.patterns_tried = job.awaited_call = 0;
}

void Snapshots::note_reload(Connection& connection) {
  // A newcomer is told at the end of its snapshot.
  if (context_.rules->has_had_keyed_types() && connection.state == Connection::State::kOpen) tell(connection, false);
}

void Snapshots::tell(Connection& connection, bool ends_snapshot) {
  if (!connection.wants_freshness) return;
  multiplexer::Freshness freshness = freshness_for(*context_.rules, connection.peer_type);
  if (ends_snapshot) freshness.set_ends_snapshot(true);
  const std::string payload = freshness.SerializeAsString();
  proto::Envelope notice = context_.own_envelope(proto::message_type::kFlowControl, connection.peer_id);
  notice.message = payload;
  writer_.enqueue_own(connection, notice, Writer::kInOrder);
}

void Snapshots::close_cursor(Job& job) {
  if (job.values != nullptr) std::exchange(job.values, nullptr)->close(job.cursor);
}

bool Snapshots::work() {
  bool worked = false;
  if (std::exchange(trims_, false)) {
    for (RetainedType* const values : context_.retained) trims_ |= values != nullptr && values->trim(context_.now);
    worked = trims_;
  }
  if (jobs_.empty()) return worked;
  MatchAllowance allowance(context_.shared.clock, kSnapshotTimeInATurn);
  for (std::size_t left = jobs_.size(); left > 0 && !allowance.used_up(); --left) {
    Job& job = jobs_.front();
    Connection* const connection = connections_.find(job.connection);
    const bool goes_on = connection != nullptr && connection->takes_output() && context_.phase < Phase::kUnrouted;
    if (goes_on && step(job, *connection, allowance)) {
      worked = true;
      allowance.note_slow_work();
    }
    if (goes_on && !job.settings.empty()) {
      jobs_.splice(jobs_.end(), jobs_, jobs_.begin());
      continue;
    }
    close_cursor(job);
    by_connection_.erase(job.connection.key());
    jobs_.pop_front();
  }
  return worked;
}

bool Snapshots::step(Job& job, Connection& connection, MatchAllowance& allowance) {
  if (job.settings.size() == 1) return !job.unanswered && finish(job, connection);
  const OutputQueue& output = connection.output;
  if (output.is_paused() || (!output.empty() && connection.sent_bytes < job.next_at_sent_bytes)) return false;
  if (job.in_pass == 0) {
    job.in_pass = job.settings.size() - 1;
    job.type = kUnknownType;
  }
  if (job.values != nullptr || open_next_type(job, connection)) {
    // A slice goes into its queue however full that is, and is a copy for each peer.
    if (context_.memory.is_tight()) {
      is_starved_ = true;
      return false;
    }
    send_slice(job, connection, allowance);
    context_.memory.publish_if_changed_much();
  } else {
    for (; job.in_pass > 0; --job.in_pass) job.settings.pop_front();
  }
  return true;
}

// A value that was left out because another shard had just routed it may still be in that shard's hands.
bool Snapshots::finish(Job& job, Connection& connection) {
  if (connection.wants_freshness) {
    if (job.awaited_call == 0) {
      job.awaited_call = answered_[context_.shard] = ++last_call_;
      mail_.post_to_all_others({.kind = ShardMessage::Kind::kCall, .number = last_call_});
      return true;
    }
    if (std::ranges::min(answered_) < job.awaited_call) return false;
    tell(connection, true);
  }
  job.settings.clear();
  return true;
}

bool Snapshots::open_next_type(Job& job, const Connection& connection) {
  const RulesTable& rules = *context_.rules;
  TypeIndex next = kMaxIndexes;
  for (const TypeIndex index : rules.keyed_types()) {
    if (index > job.type && index < next && rules.gives_retained(rules.types()[index], connection.peer_type))
      next = index;
  }
  if (next == kMaxIndexes) return false;
  job.type = next;
  job.values = context_.retained[next];
  job.cursor = {.wants_cleared = connection.wants_freshness};
  job.values->open(job.cursor);
  return true;
}

// It is owed under the first of the settings that have taken its key without a break until now.
std::optional<bool> Snapshots::is_owed(Job& job, std::uint32_t type, const RetainedValue& value,
                                       MatchAllowance& allowance) {
  if (value.change >= job.settings[job.in_pass].change) return false;
  for (; job.settings_passed < job.settings.size(); ++job.settings_passed, job.patterns_tried = 0) {
    const Setting& setting = job.settings[job.settings.size() - 1 - job.settings_passed];
    if (!setting.takes_any) break;
    const KeyFilter* const filter = value.has_key && setting.filters ? setting.filters->find(type) : nullptr;
    const std::optional<bool> takes =
        filter != nullptr ? filter->takes(value.key(), job.patterns_tried, allowance) : true;
    if (!takes) return std::nullopt;
    if (!*takes) break;
  }
  const std::size_t first = job.settings.size() - job.settings_passed;
  return first > 0 && first <= job.in_pass && value.change < job.settings[first].change;
}

void Snapshots::send_slice(Job& job, Connection& connection, MatchAllowance& allowance) {
  const MessageType& type = context_.rules->types()[job.type];
  if (!context_.rules->gives_retained(type, connection.peer_type)) return close_cursor(job);  // since a reload

  // A slice that has to wait must leave room for live messages.
  const QueueLimits& limits = context_.rules->peer_types()[connection.peer_type].queue;
  const std::size_t most_frames = std::clamp<std::size_t>(limits.frames / 2, 1, kSliceFrames);
  const std::size_t most_bytes = std::clamp<std::size_t>(limits.bytes / 2, 1, kSliceBytes);
  std::size_t seen = 0;
  const bool is_at_end = job.values->walk(job.cursor, context_.now, [&](const RetainedValue& value) {
    using enum RetainedType::Visit;
    if (job.cursor.has_moved) job.settings_passed = job.patterns_tried = 0;
    if (seen > 0 && (seen == kValuesSeenInASlice || allowance.used_up())) return kStop;
    if (pieces_.size() == most_frames || slice_.size() >= most_bytes) return kStop;
    ++seen;
    const std::optional<bool> owed = is_owed(job, type.number, value, allowance);
    if (!owed) return kStop;
    if (*owed) pieces_.push_back({slice_.append(value.body()).size(), value.stored_at});
    return kNext;
  });
  if (is_at_end) close_cursor(job);

  std::size_t begin = 0;
  for (const Piece& piece : pieces_) {
    give(connection, type, std::string_view(slice_).substr(begin, piece.end - begin), piece.stored_at);
    begin = piece.end;
  }
  if (!pieces_.empty()) job.next_at_sent_bytes = connection.sent_bytes + connection.output.bytes();
  context_.counters.delivered_messages.add(pieces_.size());
  pieces_.clear();
  slice_.clear();
  if (slice_.capacity() > 4 * kSliceBytes) slice_.shrink_to_fit();
}

void Snapshots::give(Connection& connection, const MessageType& type, std::string_view body, Instant stored_at) {
  proto::Envelope message;
  if (connection.wants_freshness || recording_.on()) context_.spare_parser.read(body, message);
  if (recording_.on()) {
    const std::uint32_t peer_type = context_.rules->peer_types()[connection.peer_type].number;
    recording_.add(message, {.recipient = connection.peer_id, .recipient_peer_type = peer_type, .in_snapshot = true});
  }
  const bool is_marked =
      connection.wants_freshness && body.size() <= proto::kMaxMessageBytes - proto::RetainedMark::kBytes;
  Block* const block =
      context_.pool.allocate(proto::kHeaderBytes + body.size() + (is_marked ? proto::RetainedMark::kBytes : 0));
  block->size = proto::kHeaderBytes;
  block->append(body);
  if (is_marked) {
    proto::RetainedMark::write(block->end(), message.id, context_.settings.broker_id,
                               stored_at.time_since_epoch() / std::chrono::microseconds(1));
    block->size += proto::RetainedMark::kBytes;
  }
  proto::seal_frame(block->data(), block->size - proto::kHeaderBytes, connection.dialect);
  Run frame{.bytes = block->bytes(), .block = block, .dialect = connection.dialect};
  frame.set_freshness({.type = &type}, stored_at);
  writer_.enqueue(connection, frame);
  context_.pool.release(block);
}

}  // namespace mx::dataplane
