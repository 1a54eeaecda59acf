#include "dataplane/shard/writer.h"

#include "proto/reserved.h"

namespace mx::dataplane {

Writer::Writer(ShardContext& context, Connections& connections, Mailboxes& mail)
    : context_(context), connections_(connections), mail_(mail), parts_(8 * kPartsPerSend) {
  sends_.reserve(kSendsPerBatch);
}

void Writer::enqueue_own(Connection& connection, const proto::Envelope& envelope) {
  Block* const block = context_.pool.allocate(proto::kHeaderBytes + proto::envelope_bytes(envelope));
  block->size = proto::write_envelope(block->data() + proto::kHeaderBytes, envelope) - block->data();
  enqueue_block(connection, block);
}

void Writer::enqueue_own(Connection& connection, std::string_view body) {
  Block* const block = context_.pool.allocate(proto::kHeaderBytes + body.size());
  block->size = proto::kHeaderBytes;
  block->append(body);
  enqueue_block(connection, block);
}

void Writer::enqueue_block(Connection& connection, Block* block) {
  proto::seal_frame(block->data(), block->size - proto::kHeaderBytes, connection.dialect);
  if (connection.takes_output() && !connection.output_ended) enqueue(connection, {block->bytes(), block});
  context_.pool.release(block);
}

bool Writer::is_at_limit(const Connection& connection) const {
  const PeerType& type = context_.rules->peer_types()[connection.peer_type];
  return connection.output.frames() >= type.queue_frames || connection.output.bytes() >= type.queue_bytes;
}

void Writer::update_room(Connection& connection) {
  if (connection.peer == nullptr) return;
  Room room = Room::kFlowing;
  if (connection.blocked) {
    const PeerType& type = context_.rules->peer_types()[connection.peer_type];
    if (!is_at_limit(connection)) {
      room = Room::kBlocked;
    } else {
      room = type.waits && context_.now - connection.last_written < type.max_wait ? Room::kWaiting : Room::kFull;
    }
  }
  Peer& peer = *connection.peer;
  if (room == peer.room) return;
  const auto as_others_see = [](Room own) { return own == Room::kBlocked ? Room::kFlowing : own; };
  if (as_others_see(room) != as_others_see(peer.room)) {
    const Recipient subject{peer.connection, peer.type};
    mail_.post_to_all_others({.kind = ShardMessage::Kind::kRoom, .room = as_others_see(room), .number = peer.id},
                             {&subject, 1});
  }
  connections_.set_room(peer, room);
}

void Writer::note_drops(Connection& connection, std::uint64_t count) {
  connection.dropped_messages += count;
  mark_dirty(connection);
}

// Only when it has room again, so that notices do not pile up in a queue that nobody reads.
void Writer::tell_losses(Connection& connection) {
  if (!connection.wants_loss_notices || connection.dropped_messages == connection.told_dropped_messages) return;
  if (!connection.peer->has_room() && context_.phase != Phase::kFinishing) return;
  char payload[3 * (1 + proto::kMaxVarintBytes)];
  char* at = proto::write_number_field(payload, 1, context_.settings.broker_id);
  at = proto::write_number_field(at, 2, connection.dropped_messages - connection.told_dropped_messages);
  at = proto::write_number_field(at, 3, connection.dropped_messages);
  connection.told_dropped_messages = connection.dropped_messages;
  proto::Envelope notice = context_.own_envelope(proto::message_type::kLossNotice, connection.peer_id);
  notice.message = {payload, at};
  enqueue_own(connection, notice);
}

bool Writer::flush() {
  if (dirty_.empty()) return false;
  do {
    flushing_.swap(dirty_);
    for (const ConnectionHandle handle : flushing_) {
      if (Connection* const connection = connections_.find(handle)) prepare(*connection);
      if (sends_.size() == kSendsPerBatch || parts_.size() - parts_used_ < kPartsPerSend) send_batch();
    }
    flushing_.clear();
    send_batch();
  } while (std::exchange(must_send_again_, false));
  return true;
}

void Writer::prepare(Connection& connection) {
  connection.dirty = false;
  if (connection.state != Connection::State::kOpen) return;
  tell_losses(connection);
  if (connection.output.empty()) return end_output(connection);
  if (connection.blocked && !std::exchange(connection.retry_send, false)) return connections_.gauge(connection);

  Send& send = sends_.emplace_back();
  send.stream = connection.handle.stream;
  send.parts = connection.output.gather(std::span(parts_).subspan(parts_used_, kPartsPerSend), kBytesPerSend);
  parts_used_ += send.parts.size();
  send.bytes = total_bytes(send.parts);
}

void Writer::send_batch() {
  if (sends_.empty()) return;
  context_.transport.send(sends_);
  for (const Send& send : sends_) finish(connections_.at(send.stream), send);
  sends_.clear();
  parts_used_ = 0;
}

void Writer::note_written(Connection& connection, std::size_t bytes) {
  const std::uint64_t frames_before = connection.output.frames();
  connection.output.consume(bytes, connections_.memory);
  connection.sent_messages += frames_before - connection.output.frames();
  connection.sent_bytes += bytes;
  if (connection.sampled_at != Instant{} && connection.sent_bytes >= connection.sample_ends_at_byte) {
    context_.counters.time_in_broker.observe(context_.shared.clock.now() - std::exchange(connection.sampled_at, {}));
  }
}

void Writer::finish(Connection& connection, const Send& send) {
  if (send.failed) return connections_.retire(connection, CloseReason::kWriteFailed);
  note_written(connection, send.taken);
  // Many senders can add more in a turn than one send carries. A queue that is over its limit is therefore written
  // until it no longer is or its socket blocks, or it would grow without ever counting as full.
  if (send.taken == send.bytes && !connection.output.empty() && is_at_limit(connection)) [[unlikely]] {
    connection.last_written = context_.now;
    must_send_again_ = true;
    return retry(connection);
  }

  const bool was_blocked = std::exchange(connection.blocked, send.taken < send.bytes);
  if (send.taken > 0 || !was_blocked) connection.last_written = context_.now;
  if (connection.blocked && !was_blocked) connections_.timers.set(send.stream, context_.now + kRetryWhileBlocked);
  if (connection.blocked || was_blocked) {
    update_room(connection);
    tell_losses(connection);
  }
  if (!connection.output.empty() || connection.gauged_frames != 0) connections_.gauge(connection);
  if (connection.output.empty()) {
    end_output(connection);
  } else if (!connection.blocked) {
    mark_dirty(connection);
  }
}

void Writer::end_output(Connection& connection) {
  if (context_.phase != Phase::kFinishing || std::exchange(connection.output_ended, true)) return;
  context_.transport.shutdown_output(connection.handle.stream);
  connection.last_written = context_.now;
  connections_.timers.set(connection.handle.stream, context_.now);
}

}  // namespace mx::dataplane
