#include "dataplane/shard/writer.h"

#include "proto/bounds.h"
#include "proto/invariant.h"
#include "proto/reserved.h"

namespace mx::dataplane {

Writer::Writer(ShardContext& context, Connections& connections, Mailboxes& mail)
    : context_(context), connections_(connections), mail_(mail), parts_(8 * kPartsPerSend), blocks_(parts_.size()) {
  sends_.reserve(kSendsPerBatch);
}

void Writer::enqueue_own(Connection& connection, const proto::Envelope& envelope, Handling handling) {
  Block* const block = context_.pool.allocate(proto::kHeaderBytes + proto::envelope_bytes(envelope));
  block->size = proto::write_envelope(block->data() + proto::kHeaderBytes, envelope) - block->data();
  enqueue_own(connection, block, handling);
}

void Writer::enqueue_in_order(Connection& connection, std::string_view body) {
  Block* const block = context_.pool.allocate(proto::kHeaderBytes + body.size());
  block->size = proto::kHeaderBytes;
  block->append(body);
  enqueue_own(connection, block, kInOrder);
}

void Writer::enqueue_own(Connection& connection, Block* frame, Handling handling) {
  proto::seal_frame(frame->data(), frame->size - proto::kHeaderBytes, connection.dialect);
  if (connection.takes_output() && !connection.output_ended) {
    enqueue(connection, {.bytes = frame->bytes(), .block = frame, .handling = handling});
  }
  context_.pool.release(frame);
}

[[gnu::noinline]] void Writer::append_with_care(Connection& connection, Run run) {
  const RulesTable& rules = *context_.rules;
  run.handling.is_latest =
      run.latest_type != 0 && rules.keeps_latest(rules.find_type(run.latest_type), connection.peer_type);
  if (connection.is_backed_up() && (run.is_fresh() || connection.output.is_indexed())) return index(connection, &run);
  connection.output.append(run, context_.queue_memory);
}

void Writer::index(Connection& connection, const Run* run) {
  const auto note_superseded = [&](std::uint32_t type, std::uint64_t newer_id, std::uint64_t records) {
    const TypeIndex index = context_.rules->find_type(type).index;
    context_.counters.drops.add({DropReason::kSuperseded, false, index, connection.peer_type}, records, newer_id, type);
    connection.sampled_at = {};
  };
  const Indexing indexing{context_.queue_memory, context_.spare_parser, connection.dialect, context_.settings.broker_id,
                          note_superseded};
  if (run == nullptr || !connection.output.is_indexed())
    connection.output.index(connection.blocked ? connection.outstanding_bytes : 0, indexing);
  if (run != nullptr) connection.output.append_indexed(*run, indexing);
}

std::size_t Writer::expire(Connection& connection) {
  OutputQueue expired;
  const auto [unexpired_bytes, is_finished] = connection.output.expire(
      context_.now, connection.blocked ? connection.outstanding_bytes : 0, expired, context_.queue_memory);
  if (expired.empty()) return unexpired_bytes;
  connections_.dead_queues.push_back(
      {std::move(expired), connection.peer_type, DropReason::kExpired, connection.handle});
  connection.sampled_at = {};
  update_room(connection);
  if (!is_finished) mark_dirty(connection);
  return unexpired_bytes;
}

void Writer::set_paused(Connection& connection, bool paused) {
  if (connection.state != Connection::State::kOpen) return;
  connection.last_progress = context_.now;
  if (paused && context_.phase < Phase::kUnrouted) {
    if (!connection.is_backed_up()) begin_to_wait(connection);
    if (connection.output.is_indexed()) index(connection);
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
  const bool may_be_fresh = context_.rules->has_had_keyed_types() || context_.rules->has_had_max_age();
  if (may_be_fresh && !connection.output.is_indexed() && connection.output.has_fresh())
    connection.output.start_index(context_.spare_parser);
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
  if (connection.is_backed_up()) status.latest_room = policy.latest_room(output.load(), idle);
  Peer& peer = *connection.peer;
  const bool has_news_for_waiters =
      status.room == Room::kFullHold && status.last_progress - peer.queue.last_progress >= TimingWheel::kTick;
  if (status.room == peer.queue.room && status.urgent_room == peer.queue.urgent_room &&
      status.latest_room == peer.queue.latest_room && !has_news_for_waiters)
    return;
  mail_.post_queue_status(peer, status);
  connections_.set_queue_status(peer, status);
}

void Writer::note_drops(Connection& connection, std::uint32_t count, std::uint32_t type, DropReason reason) {
  connection.dropped_messages += count;
  if (!connection.wants_loss_notices) return;
  if (connection.untold_losses == nullptr) connection.untold_losses = std::make_unique<UntoldLosses>();
  UntoldLosses& losses = *connection.untold_losses;
  losses.until_us = context_.shared.clock.microseconds_since_1970();
  if (losses.found_full + losses.expired == 0) losses.since_us = losses.until_us;
  (reason == DropReason::kExpired ? losses.expired : losses.found_full) += count;
  if (losses.types.size() <= proto::kMaxLossTypes && std::ranges::count(losses.types, type) == 0)
    losses.types.push_back(type);
  mark_dirty(connection);
}

// Only when it has room again, so that notices do not pile up in a queue that nobody reads.
void Writer::tell_losses(Connection& connection) {
  using multiplexer::LossNotice;
  if (connection.untold_losses == nullptr) return;
  UntoldLosses& losses = *connection.untold_losses;
  if (losses.found_full + losses.expired == 0) return;
  // What expires can leave room for ever in a queue that nobody reads.
  const bool may_pile_up = !has_room(connection.peer->queue.room) || (losses.found_full == 0 && connection.blocked);
  if (may_pile_up && context_.phase != Phase::kFinishing) return;
  if (losses.types.size() > proto::kMaxLossTypes) losses.types.clear();
  for (std::uint64_t* const count : {&losses.found_full, &losses.expired}) {
    if (*count == 0) continue;
    char payload[(6 + proto::kMaxLossTypes) * (1 + proto::kMaxVarintBytes)];
    char* at = proto::write_number_field(payload, LossNotice::kMultiplexerIdFieldNumber, context_.settings.broker_id);
    at = proto::write_number_field(at, LossNotice::kDroppedFieldNumber, std::exchange(*count, 0));
    at = proto::write_number_field(at, LossNotice::kTotalFieldNumber, connection.dropped_messages - losses.expired);
    if (count == &losses.expired)
      at = proto::write_number_field(at, LossNotice::kCauseFieldNumber, LossNotice::EXPIRED);
    for (const std::uint32_t type : losses.types)
      at = proto::write_number_field(at, LossNotice::kTypeFieldNumber, type);
    at = proto::write_number_field(at, LossNotice::kSinceUsFieldNumber, losses.since_us);
    at = proto::write_number_field(at, LossNotice::kUntilUsFieldNumber, losses.until_us);
    proto::Envelope notice = context_.own_envelope(proto::message_type::kLossNotice, connection.peer_id);
    notice.message = {payload, at};
    enqueue_own(connection, notice);
  }
  losses.types.clear();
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
  const bool may_send = !connection.blocked || connection.retry_send;
  std::size_t most_bytes = kBytesPerSend;
  if (context_.rules->has_had_max_age() && (may_send || connection.output.needs_sweep(context_.now))) [[unlikely]] {
    most_bytes = std::min(most_bytes, expire(connection));
  }
  if (connection.output.empty()) end_output(connection);
  if (!may_send || most_bytes == 0 || !connection.output.has_sendable()) {
    // All that the socket had refused has expired, or a pause keeps it back. The next send will show how things stand.
    if (may_send && !connection.output.has_sendable() && std::exchange(connection.blocked, false))
      update_room(connection);
    return connections_.gauge(connection);
  }
  if (connection.blocked) connection.retry_send = false;

  const std::span<iovec> parts = std::span(parts_).subspan(parts_used_, kPartsPerSend);
  const std::span<Block*> blocks = std::span(blocks_).subspan(parts_used_, kPartsPerSend);
  const std::size_t count = connection.output.gather(parts, blocks, most_bytes);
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
  const Instant last_progress = connection.last_progress;
  if (connection.blocked && !was_backed_up) begin_to_wait(connection);
  if (connection.blocked && output.is_indexed()) {
    if (send.taken == 0) connection.last_progress = last_progress;  // its queue was empty only because all had expired
    connection.outstanding_bytes = send.begun;
    index(connection);
  }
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
