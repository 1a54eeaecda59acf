#include "dataplane/shard/losses.h"

#include "dataplane/routing/report.h"
#include "proto/batch.h"
#include "proto/reserved.h"

namespace mx::dataplane {

void Losses::count(const Drop& drop, const proto::Envelope& message) {
  const std::uint64_t records = proto::records_in(message);
  const DropKind kind{drop.reason, drop.is_error, context_.rules->find_type(message.type).index, drop.peer_type};
  if (context_.counters.drops.add(kind, records, message.id, message.type)) context_.tell_control(NewKindOfDrop{});
  if (drop.full_peer == nullptr) return;
  if (drop.full_peer->untold_drops == 0) peers_with_untold_drops_.push_back(drop.full_peer->id);
  if (drop.full_peer->untold_type != message.type) tell(*drop.full_peer);
  drop.full_peer->untold_type = message.type;
  drop.full_peer->untold_drops += records;
}

void Losses::tell(Peer& peer) {
  const std::uint32_t count = std::exchange(peer.untold_drops, 0);
  if (count == 0) return;
  if (peer.connection.shard == context_.shard)
    return writer_.note_drops(connections_.at(peer.connection.stream), count, peer.untold_type);
  const Recipient recipient{peer.connection, peer.type};
  mail_.post(peer.connection.shard,
             {.kind = ShardMessage::Kind::kDropped, .number = std::uint64_t{peer.untold_type} << 32 | count},
             {&recipient, 1});
}

void Losses::tell_full_peers() {
  for (const std::uint64_t id : peers_with_untold_drops_) {
    if (Peer* const peer = context_.peers.find(id)) tell(*peer);
  }
  peers_with_untold_drops_.clear();
}

bool Losses::work_off_dead_queues() {
  constexpr std::size_t kBytesPerTurn = 64 * 1024;
  std::size_t bytes = 0;
  while (!connections_.dead_queues.empty() && bytes < kBytesPerTurn && !mail_.over_credit(reported_to_shard_))
    bytes += lose_oldest_segment();
  if (connections_.dead_queues.empty()) reported_to_shard_ = context_.shard;
  return bytes > 0;
}

void Losses::finish_dead_queues() {
  while (!connections_.dead_queues.empty()) lose_oldest_segment();
}

std::size_t Losses::lose_oldest_segment() {
  Connections::DeadQueue& dead = connections_.dead_queues.front();
  std::size_t bytes = 0;
  dead.output.discard_front(context_.queue_memory, [&](const Run& run) {
    bytes = run.bytes.size();
    lose(run, dead.peer_type, dead.reason,
         dead.reason == DropReason::kExpired ? connections_.find(dead.connection) : nullptr);
  });
  if (dead.output.empty()) connections_.dead_queues.pop_front();
  return bytes;
}

void Losses::lose(const Run& run, PeerTypeIndex peer_type, DropReason reason, Connection* to_tell) {
  const std::uint32_t reported_frames = settle(run, peer_type);
  std::uint32_t frames_left = run.frames;
  for_each_body(run.bytes, [&](std::string_view body) {
    proto::Envelope message;
    context_.spare_parser.read(body, message);
    // The broker's own frames are no loss, unless they are reports. Nor is a marker.
    if ((message.sender != context_.settings.broker_id || message.type == proto::message_type::kDeliveryError) &&
        message.type != proto::message_type::kMarker) {
      const bool is_error = reason != DropReason::kExpired || expiry_is_error(message, peer_type);
      count({.reason = reason, .peer_type = peer_type, .is_error = is_error}, message);
      if (to_tell != nullptr) writer_.note_drops(*to_tell, proto::records_in(message), message.type, reason);
    }
    if (frames_left-- > reported_frames) return;
    if (message.to != 0) {
      send_report({.includes_original = loss_report_.includes_original, .failed_to = message.to}, message, body);
    } else {
      send_report(loss_report_, message, body);
    }
  });
}

bool Losses::expiry_is_error(const proto::Envelope& message, PeerTypeIndex peer_type) const {
  const std::uint32_t number = context_.rules->peer_types()[peer_type].number;
  return std::ranges::none_of(context_.rules->find_type(message.type).rules,
                              [&](const Rule& rule) { return !rule.is_error && rule.names(peer_type, number); });
}

std::uint32_t Losses::settle(const Run& run, PeerTypeIndex peer_type) {
  loss_report_.includes_original = run.handling.on_loss == Handling::OnLoss::kReportWithOriginal;
  std::uint32_t frames = run.handling.on_loss == Handling::OnLoss::kCount ? 0 : run.frames;
  if (run.fan_out == nullptr) {
    loss_report_.failed_types.assign(1, context_.rules->peer_types()[peer_type].number);
  } else if (const std::optional<std::uint32_t> unwritten_everywhere = run.fan_out->settle(run.frames)) {
    frames = *unwritten_everywhere;
    loss_report_.failed_types.assign(run.fan_out->peer_types().begin(), run.fan_out->peer_types().end());
    context_.queue_memory.free(run.fan_out);
  } else {
    frames = 0;
  }
  return context_.phase < Phase::kUnrouted ? frames : 0;  // behind the last fence, a report would find no way
}

unsigned Losses::send_report(const Report& report, const proto::Envelope& message, std::string_view body) {
  if (message.sender == 0) return context_.shard;
  Peer* const sender = context_.peers.find(message.sender);
  if (sender == nullptr || !has_room(sender->queue.urgent_room)) {
    count(sender == nullptr ? Drop{.reason = DropReason::kNotConnected, .is_error = false}
                            : Drop{.reason = DropReason::kQueueFull, .peer_type = sender->type, .full_peer = sender},
          {.id = message.id, .type = proto::message_type::kDeliveryError});
    return context_.shard;
  }
  const proto::Envelope envelope = context_.own_envelope(proto::message_type::kDeliveryError, message.sender);
  Block* const frame = write_report(context_.pool, envelope, report, message, body);
  const unsigned shard = sender->connection.shard;
  if (shard == context_.shard) {
    context_.counters.delivered_messages.add();
    writer_.enqueue_own(connections_.at(sender->connection.stream), frame);
    return shard;
  }
  proto::seal_frame(frame->data(), frame->size - proto::kHeaderBytes, proto::Dialect::kCurrent);
  const Recipient recipient{sender->connection, sender->type};
  mail_.post_frames(shard, {.bytes = frame->bytes(), .block = frame, .handling = {.is_urgent = true}}, {&recipient, 1});
  context_.pool.release(frame);
  if (mail_.over_credit(shard)) reported_to_shard_ = shard;
  return shard;
}

}  // namespace mx::dataplane
