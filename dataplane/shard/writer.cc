#include "dataplane/shard/writer.h"

#include "proto/bounds.h"
#include "proto/invariant.h"
#include "proto/reserved.h"

namespace mx::dataplane {

Writer::Writer(ShardContext& context, Connections& connections, Mailboxes& mail)
    : context_(context), connections_(connections), mail_(mail), parts_(8 * kPartsPerSend), blocks_(parts_.size()) {
  sends_.reserve(kSendsPerBatch);
}

void Writer::enqueue_own(Connection& connection, const proto::Envelope& envelope) {
  Block* const block = context_.pool.allocate(proto::kHeaderBytes + proto::envelope_bytes(envelope));
  block->size = proto::write_envelope(block->data() + proto::kHeaderBytes, envelope) - block->data();
  enqueue_own(connection, block);
}

void Writer::enqueue_in_order(Connection& connection, std::string_view body) {
  Block* const block = context_.pool.allocate(proto::kHeaderBytes + body.size());
  block->size = proto::kHeaderBytes;
  block->append(body);
  enqueue_own(connection, block, {});
}

void Writer::enqueue_own(Connection& connection, Block* frame, Handling handling) {
  proto::seal_frame(frame->data(), frame->size - proto::kHeaderBytes, connection.dialect);
  if (connection.takes_output() && !connection.output_ended) {
    enqueue(connection, {.bytes = frame->bytes(), .block = frame, .handling = handling});
  }
  context_.pool.release(frame);
}

void Writer::set_paused(Connection& connection, bool paused) {
  if (connection.state != Connection::State::kOpen) return;
  connection.last_progress = context_.now;
  if (paused && context_.phase < Phase::kUnrouted) {
    if (!connection.is_backed_up()) begin_to_wait(connection);
    connection.output.pause(connection.blocked ? connection.outstanding_bytes : 0);
  } else {
    connection.output.resume();
    mark_dirty(connection);
  }
  update_room(connection);
}

void Writer::begin_to_wait(Connection& connection) {
  connection.last_progress = context_.now;
  connection.output.unpin(context_.queue_memory);
  connections_.timers.set_no_later(connection.handle.stream, context_.now + kRetryWhileBlocked);
}

QueuePolicy Writer::policy_of(const Connection& connection) const {
  return {context_.rules->peer_types()[connection.peer_type].queue, context_.shared.queue_budget.limit_bytes(),
          context_.memory.free_queue_bytes(), context_.phase != Phase::kServing, connection.uses_rings};
}

void Writer::update_room(Connection& connection) {
  if (connection.peer == nullptr) return;
  const QueuePolicy policy = policy_of(connection);
  const OutputQueue& output = connection.output;
  const Duration idle = context_.now - connection.last_progress;
  QueueStatus status{.last_progress = connection.last_progress};
  if (output.is_paused()) {
    status.room = std::max(policy.room(output.load(), idle), Room::kCrowded);
    if (connection.blocked) status.urgent_room = policy.room(output.sendable_load(), idle);
  } else if (connection.blocked) {
    status.room = status.urgent_room = policy.room(output.load(), idle);
  }
  Peer& peer = *connection.peer;
  const bool has_news_for_waiters =
      status.room == Room::kFullHold && status.last_progress - peer.queue.last_progress >= TimingWheel::kTick;
  if (status.room == peer.queue.room && status.urgent_room == peer.queue.urgent_room && !has_news_for_waiters) return;
  mail_.post_queue_status(peer, status);
  connections_.set_queue_status(peer, status);
}

void Writer::note_drops(Connection& connection, std::uint32_t count, std::uint32_t type) {
  connection.dropped_messages += count;
  if (!connection.wants_loss_notices) return;
  if (connection.untold_losses == nullptr) connection.untold_losses = std::make_unique<UntoldLosses>();
  UntoldLosses& losses = *connection.untold_losses;
  losses.until_us = context_.shared.clock.microseconds_since_1970();
  if (losses.count == 0) losses.since_us = losses.until_us;
  losses.count += count;
  if (losses.types.size() <= proto::kMaxLossTypes && std::ranges::count(losses.types, type) == 0)
    losses.types.push_back(type);
  mark_dirty(connection);
}

// Only when it has room again, so that notices do not pile up in a queue that nobody reads.
void Writer::tell_losses(Connection& connection) {
  using multiplexer::LossNotice;
  if (connection.untold_losses == nullptr || connection.untold_losses->count == 0) return;
  if (!has_room(connection.peer->queue.room) && context_.phase != Phase::kFinishing) return;
  UntoldLosses& losses = *connection.untold_losses;
  char payload[(5 + proto::kMaxLossTypes) * (1 + proto::kMaxVarintBytes)];
  char* at = proto::write_number_field(payload, LossNotice::kMultiplexerIdFieldNumber, context_.settings.broker_id);
  at = proto::write_number_field(at, LossNotice::kDroppedFieldNumber, std::exchange(losses.count, 0));
  at = proto::write_number_field(at, LossNotice::kTotalFieldNumber, connection.dropped_messages);
  if (losses.types.size() > proto::kMaxLossTypes) losses.types.clear();
  for (const std::uint32_t type : losses.types) at = proto::write_number_field(at, LossNotice::kTypeFieldNumber, type);
  losses.types.clear();
  at = proto::write_number_field(at, LossNotice::kSinceUsFieldNumber, losses.since_us);
  at = proto::write_number_field(at, LossNotice::kUntilUsFieldNumber, losses.until_us);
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
  if (connection.output.empty()) end_output(connection);
  if (!connection.output.has_sendable() || (connection.blocked && !std::exchange(connection.retry_send, false))) {
    return connections_.gauge(connection);
  }

  const std::span<iovec> parts = std::span(parts_).subspan(parts_used_, kPartsPerSend);
  const std::span<Block*> blocks = std::span(blocks_).subspan(parts_used_, kPartsPerSend);
  const std::size_t count = connection.output.gather(parts, blocks, kBytesPerSend);
  parts_used_ += count;
  sends_.push_back(
      {connection.handle.stream, parts.first(count), total_bytes(parts.first(count)), blocks.first(count)});
  MX_INVARIANT(sends_.back().bytes >= connection.outstanding_bytes);  // TLS has encrypted those already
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
  connection.output.consume(bytes, context_.queue_memory);
  connection.sent_messages += frames_before - connection.output.frames();
  connection.sent_bytes += bytes;
  connection.last_written = context_.now;
  // A consumer that has paused and then frozen still has a socket that takes our heartbeats.
  if (!connection.output.is_paused()) connection.last_progress = context_.now;
  if (connection.sampled_at != Instant{} && connection.sent_bytes >= connection.sample_ends_at_byte) {
    context_.counters.time_in_broker.observe(context_.shared.clock.now() - std::exchange(connection.sampled_at, {}));
  }
}

void Writer::finish(Connection& connection, const Send& send) {
  if (send.failed) return connections_.retire(connection, CloseReason::kWriteFailed);
  MX_INVARIANT(send.taken <= send.bytes);
  const OutputQueue& output = connection.output;
  if (send.taken > 0) note_written(connection, send.taken);
  connection.outstanding_bytes = send.bytes - send.taken;
  // Many senders can add more in a turn than one send carries. A queue that has grown, or is over its limit, is
  // therefore written on until its socket blocks, or it would grow without ever counting as full.
  if (send.taken == send.bytes && output.has_sendable() &&
      (output.bytes() > connection.gauged_bytes || policy_of(connection).is_at_limit(output.load()))) {
    must_send_again_ = true;
    return retry(connection);
  }

  const bool was_backed_up = connection.is_backed_up();
  connection.blocked = send.taken < send.bytes;
  if (connection.blocked && !was_backed_up) begin_to_wait(connection);
  if (connection.blocked || was_backed_up) {
    update_room(connection);
    tell_losses(connection);
  }
  if (!output.empty() || connection.gauged_frames != 0) connections_.gauge(connection);
  if (output.empty()) {
    end_output(connection);
  } else if (!connection.blocked && output.has_sendable()) {
    mark_dirty(connection);
  }
}

void Writer::end_output(Connection& connection) {
  if (context_.phase != Phase::kFinishing || std::exchange(connection.output_ended, true)) return;
  context_.transport.shutdown_output(connection.handle.stream);
  connection.last_written = context_.now;
  connection.outstanding_bytes = context_.transport.unacknowledged_bytes(connection.handle.stream);
  connections_.timers.set(connection.handle.stream, context_.now);
}

}  // namespace mx::dataplane
