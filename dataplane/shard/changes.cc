#include "dataplane/shard/changes.h"

#include "dataplane/shard/survey.h"
#include "multiplexer/Recording.pb.h"
#include "proto/reserved.h"

namespace mx::dataplane {

Changes::Changes(ShardContext& context, Connections& connections, Mailboxes& mail, Writer& writer, Losses& losses,
                 Reader& reader, Liveness& liveness, RecordBuffer& recording, ReturnBuffer& returns,
                 Snapshots& snapshots, Throttle& throttle)
    : context_(context),
      connections_(connections),
      mail_(mail),
      writer_(writer),
      losses_(losses),
      reader_(reader),
      liveness_(liveness),
      recording_(recording),
      returns_(returns),
      snapshots_(snapshots),
      throttle_(throttle),
      commands_(context.shared.shards[context.shard].commands),
      markers_(context.settings.shards) {}

bool Changes::take_commands() {
  if (!has_commands()) return false;
  // What was routed before a change goes ahead of its marker, and of any answer to the control thread.
  losses_.tell_full_peers();
  recording_.hand_over_with_losses();
  commands_.drain([&](Command& command) {
    context_.applied_change = command.latest_change;
    if (std::visit([&](auto& order) { return apply(order); }, command.order)) unsettled_.push_back(std::move(command));
  });
  if (context_.applied_change != markers_[context_.shard])
    mail_.post_to_all_others({.kind = ShardMessage::Kind::kMarker, .number = context_.applied_change});
  on_marker(context_.shard, context_.applied_change);
  return true;
}

void Changes::on_marker(unsigned from, ChangeNumber change) {
  markers_[from] = change;
  if (!unsettled_.empty()) settle();
}

void Changes::settle() {
  const ChangeNumber settled = *std::min_element(markers_.begin(), markers_.end());
  for (; !unsettled_.empty() && unsettled_.front().latest_change <= settled; unsettled_.pop_front()) {
    Order& order = unsettled_.front().order;
    if (auto* const change = std::get_if<AddPeer>(&order)) complete(*change, unsettled_.front().latest_change);
    if (auto* const change = std::get_if<EndRouting>(&order)) complete(*change);
    if (auto* const answer = std::get_if<Answer>(&order)) complete(*answer);
    if (auto* const command = std::get_if<Quit>(&order)) complete(*command);
  }
}

bool Changes::apply(SetRules& change) {
  const std::shared_ptr<const RulesTable> old_rules = context_.rules;
  context_.set_rules(std::move(change.rules));
  throttle_.release_all();
  connections_.for_each([&](Connection& connection) {
    if (has_lost_a_right(connection)) return connections_.close(connection, CloseReason::kAccessRevoked);
    writer_.update_room(connection);
    snapshots_.note_reload(connection);
    // A type that stops being passive gets its whole silence timeout from here.
    if (old_rules->peer_types()[connection.peer_type].passive) connection.last_heard = context_.now;
  });
  return false;
}

bool Changes::has_lost_a_right(const Connection& connection) const {
  const PeerType& type = context_.rules->peer_types()[connection.peer_type];
  if (type.may_send.empty() && !type.confined) return false;
  for (TypeIndex sent = 0; sent < connection.sent_types.bound(); ++sent) {
    if (connection.sent_types.contains(sent) && !type.allows_sending(context_.rules->types()[sent])) return true;
  }
  return false;
}

bool Changes::apply(AddPeer& change) {
  if (Peer* const old = context_.peers.find(change.peer.id)) {
    if (old->connection.shard == context_.shard) {
      connections_.close(connections_.at(old->connection.stream), CloseReason::kReplaced);
    } else {
      connections_.remove_peer(*old);
    }
  }
  if (change.peer.connection.shard != context_.shard) {
    returns_.note_newcomer(context_.peers.add(change.peer));
    return false;
  }
  Connection* const connection = connections_.find(change.peer.connection);
  if (connection == nullptr) return false;
  connection->peer = &context_.peers.add(change.peer);
  connection->peer_id = change.peer.id;
  connection->peer_type = change.peer.type;
  connection->understands_leaving = change.understands_leaving;
  connection->wants_loss_notices = change.wants_loss_notices;
  connection->heartbeat_ms = change.heartbeat_ms;
  connection->returns = change.returns;
  returns_.note_newcomer(*connection->peer);
  return true;
}

void Changes::complete(AddPeer& change, ChangeNumber number) {
  Connection* const connection = connections_.find(change.peer.connection);
  if (connection == nullptr) return;
  connection->state = Connection::State::kOpen;
  connection->last_heard = connection->last_written = context_.now;
  writer_.mark_dirty(*connection);
  connections_.release(connection->handle);
  snapshots_.note_newcomer(*connection, number);
  liveness_.check(*connection);
}

bool Changes::apply(UpdatePeer& change) {
  if (Peer* const peer = context_.peers.find(change.peer.id, change.peer.connection)) {
    if (peer->connection.shard == context_.shard) snapshots_.note_update(*peer, change.peer);
    context_.peers.update(*peer, change.peer.paths, std::move(change.peer.filters));
  }
  return false;
}

// The owning shard took the peer out when it retired the connection.
bool Changes::apply(RemovePeer& change) {
  if (Peer* const peer = context_.peers.find(change.id, change.connection)) connections_.remove_peer(*peer);
  return false;
}

bool Changes::apply(SetRecording& change) {
  recording_.configure(change, context_.applied_change);
  return false;
}

bool Changes::apply(BeginStop& change) {
  context_.phase = Phase::kLeaving;
  context_.transport.stop_accepting();
  throttle_.release_all();
  multiplexer::LeavingNotice leaving;
  leaving.set_multiplexer_id(context_.settings.broker_id);
  leaving.set_seconds(to_seconds(change.routing_left));
  const std::string payload = leaving.SerializeAsString();
  connections_.for_each([&](Connection& connection) {
    if (connection.peer_id == 0) return connections_.close(connection, CloseReason::kStopping);
    writer_.update_room(connection);
    if (!connection.understands_leaving) return;
    proto::Envelope notice = context_.own_envelope(proto::message_type::kLeaving, connection.peer_id);
    notice.message = payload;
    writer_.enqueue_own(connection, notice);
  });
  return false;
}

bool Changes::apply(EndRouting&) {
  returns_.finish();
  losses_.finish_dead_queues();  // while their reports still find a way
  context_.phase = Phase::kUnrouted;
  connections_.for_each([&](Connection& connection) {
    if (connection.output.is_paused()) writer_.set_paused(connection, false);
    reader_.drain(connection);
  });
  return true;
}

void Changes::complete(EndRouting&) {
  context_.phase = Phase::kFinishing;
  connections_.for_each([&](Connection& connection) {
    // A second notice tells the end of a whole queue from the end of a stop that ran out of time.
    if (connection.peer != nullptr && connection.peer->takes_markers)
      writer_.enqueue_own(connection, context_.own_envelope(proto::message_type::kLeaving, connection.peer_id));
    writer_.mark_dirty(connection);
  });
}

void Changes::complete(Answer& answer) {
  if (Connection* const connection = connections_.find(answer.connection)) {
    writer_.enqueue_in_order(*connection, answer.body);
    snapshots_.note_answer(*connection);
  }
  connections_.release(answer.connection);
}

bool Changes::apply(Close& command) {
  if (Connection* const connection = connections_.find(command.connection)) {
    connections_.close(*connection, command.reason);
  }
  return false;
}

bool Changes::apply(Offer& command) {
  Connection* const connection = connections_.find(command.connection);
  if (connection == nullptr || connection->peer == nullptr) return false;
  connection->unmarked_records += command.lost_before;
  std::uint64_t dropped = 0;
  for_each_body(command.frames, [&](std::string_view body) {
    if (has_room(connection->peer->queue.room)) {
      mark_gap(*connection);
      writer_.enqueue_in_order(*connection, body);
    } else {
      ++connection->unmarked_records;
      ++dropped;
    }
  });
  if (command.is_last || has_room(connection->peer->queue.room)) mark_gap(*connection);
  if (dropped > 0) context_.tell_control(OfferDropped{command.connection, dropped});
  return false;
}

void Changes::mark_gap(Connection& tap) {
  if (tap.unmarked_records == 0) return;
  multiplexer::Record record;
  record.set_timestamp_us(context_.shared.clock.microseconds_since_1970());
  record.set_multiplexer_id(context_.settings.broker_id);
  record.mutable_gap()->set_records(std::exchange(tap.unmarked_records, 0));
  const std::string payload = record.SerializeAsString();
  proto::Envelope message = context_.own_envelope(proto::message_type::kRecordingRecord, tap.peer_id);
  message.message = payload;
  writer_.enqueue_own(tap, message, Writer::kInOrder);
}

bool Changes::apply(Survey& command) {
  context_.memory.publish();
  recording_.hand_over();
  context_.tell_control(answer_survey(command, context_, connections_));
  return false;
}

bool Changes::apply(MemoryRelieved&) {
  reader_.on_memory_relieved();
  return false;
}

void Changes::complete(Quit&) {
  writer_.flush();
  connections_.close_all(CloseReason::kStopping);
  losses_.finish_dead_queues();
  has_quit_ = true;
}

}  // namespace mx::dataplane
