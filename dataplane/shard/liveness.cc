#include "dataplane/shard/liveness.h"

#include "proto/reserved.h"

namespace mx::dataplane {

void Liveness::check(Connection& connection) {
  if (connection.state != Connection::State::kOpen) return;
  if (connection.output_ended) return linger(connection);

  const PeerType& type = context_.rules->peer_types()[connection.peer_type];
  Instant next_check = tend_output(connection, type);
  if (!type.passive) {
    if (connection.holds > 0 || !connection.backlog.empty()) connection.last_heard = context_.now;
    const Instant silent_at = connection.last_heard + context_.settings.silence_timeout;
    if (context_.now >= silent_at) return connections_.close(connection, CloseReason::kSilence);
    next_check = std::min(next_check, silent_at);
  }
  connections_.timers.set(connection.handle.stream, next_check);
}

Instant Liveness::tend_output(Connection& connection, const PeerType& type) {
  if (connection.blocked) {
    writer_.retry(connection);  // which also ends a wait that has run out
    return context_.now + Writer::kRetryWhileBlocked;
  }
  if (const Instant due = connection.last_written + kHeartbeatAfter; context_.now < due) return due;
  // A passive peer may not read for hours, and must not find its socket full of heartbeats.
  if (connection.output.empty() && (std::exchange(connection.heard_since_heartbeat, false) || !type.passive)) {
    writer_.enqueue_own(connection, context_.own_envelope(proto::message_type::kHeartbeat));
  }
  return context_.now + kHeartbeatAfter;
}

void Liveness::linger(Connection& connection) {
  if (context_.transport.unacknowledged_bytes(connection.handle.stream) > 0) connection.last_written = context_.now;
  if (context_.now - connection.last_written >= kLinger) return connections_.close(connection, CloseReason::kStopping);
  connections_.timers.set(connection.handle.stream, context_.now + TimingWheel::kTick);
}

}  // namespace mx::dataplane
