#include "dataplane/shard/liveness.h"

#include "proto/reserved.h"

namespace mx::dataplane {

void Liveness::check(Connection& connection) {
  if (connection.state != Connection::State::kOpen) return;
  if (connection.output_ended) return linger(connection);

  const PeerType& type = context_.rules->peer_types()[connection.peer_type];
  if (connection.is_held()) connection.last_heard = connection.last_held = context_.now;
  Instant next_check = send_heartbeat_if_due(connection, type);
  if (connection.is_backed_up()) {
    // Its word to go on may lie in input that we do not read, perhaps because its own queue is full.
    const Duration patience = std::min(type.queue.max_wait, QueueLimits().max_wait) / 2;
    if (connection.output.is_paused() && connection.is_held() && context_.now - connection.last_progress >= patience) {
      writer_.set_paused(connection, false);
    }
    if (connection.blocked) {
      writer_.retry(connection);  // which also ends a wait that has run out
    } else {
      writer_.update_room(connection);
      if (connection.output.needs_sweep(context_.now)) writer_.mark_dirty(connection);
    }
    next_check = std::min(next_check, context_.now + Writer::kRetryWhileBlocked);
  }
  if (!type.passive) {
    const Instant silent_at = connection.last_heard + context_.settings.silence_timeout;
    if (context_.now >= silent_at) return connections_.close(connection, CloseReason::kSilence);
    next_check = std::min(next_check, silent_at);
  }
  connections_.timers.set(connection.handle.stream, next_check);
}

// Returns when to look again.
Instant Liveness::send_heartbeat_if_due(Connection& connection, const PeerType& type) {
  const bool has_asked = connection.heartbeat_ms != 0;
  const Duration interval = has_asked ? std::chrono::milliseconds(connection.heartbeat_ms) : kHeartbeatAfter;
  if (const Instant due = connection.last_written + interval; context_.now < due) return due;
  const bool was_held = context_.now - connection.last_held < kHeartbeatAfter;
  if (was_held && !has_asked && context_.now - connection.last_written < kHeartbeatWhileHeld) {
    return context_.now + std::chrono::seconds(1);
  }
  // A passive peer may not read for hours, and must not find its socket full of heartbeats.
  if (!connection.output.has_sendable() &&
      (std::exchange(connection.heard_since_heartbeat, false) || !type.passive ||
       (has_asked && (connection.is_held() || connection.last_heard > connection.last_written)))) {
    writer_.enqueue_own(connection, context_.own_envelope(proto::message_type::kHeartbeat));
  } else {
    connection.last_written = context_.now;  // so that a later hold begins with its whole minute
  }
  return context_.now + interval;
}

void Liveness::linger(Connection& connection) {
  const std::size_t unacknowledged_bytes = context_.transport.unacknowledged_bytes(connection.handle.stream);
  if (unacknowledged_bytes > 0) connection.last_written = context_.now;
  if (std::exchange(connection.outstanding_bytes, unacknowledged_bytes) > unacknowledged_bytes)
    connection.last_progress = context_.now;
  if (context_.now - connection.last_written >= kLinger) return connections_.close(connection, CloseReason::kStopping);
  connections_.timers.set(connection.handle.stream, context_.now + TimingWheel::kTick);
}

void Liveness::excuse(Duration pause) {
  connections_.for_each([&](Connection& connection) {
    for (Instant* const time : {&connection.last_heard, &connection.last_progress, &connection.last_held}) {
      *time = std::min(*time + pause, context_.now);
    }
  });
}

}  // namespace mx::dataplane
