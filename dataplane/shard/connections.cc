#include "dataplane/shard/connections.h"

namespace mx::dataplane {

void Connections::open(StreamId stream, const proto::SocketAddress& remote) {
  if (stream >= connections_.size()) connections_.resize(stream + 1);
  if (!connections_[stream]) connections_[stream] = std::make_unique<Connection>();
  Connection& connection = at(stream);
  const std::uint32_t generation = connection.handle.generation + 1;
  connection = {.handle = {stream, context_.shard, generation}, .state = Connection::State::kUnwelcomed};
  context_.tell_control(Opened{connection.handle, remote});
  if (context_.phase != Phase::kServing) close(connection, CloseReason::kStopping);
}

void Connections::retire(Connection& connection, CloseReason reason) {
  if (connection.state == Connection::State::kRetired) return;
  connection.state = Connection::State::kRetired;
  connection.blocked = false;
  if (connection.peer != nullptr) remove_peer(*std::exchange(connection.peer, nullptr));
  const DropReason loss = reason == CloseReason::kStopping ? DropReason::kClosing : DropReason::kPeerGone;
  connection.output.discard(
      memory, [&](std::string_view frames) { context_.count_dropped_frames(loss, frames, connection.peer_type); });
  gauge(connection);
  context_.counters.closes[static_cast<std::size_t>(reason)].add();
  context_.tell_control(Retired{connection.handle, reason});
}

void Connections::close(Connection& connection, CloseReason reason) {
  retire(connection, reason);
  connection.state = Connection::State::kClosed;
  context_.counters.discarded_input_bytes.add(connection.backlog.bytes());
  if (Block* const partial = std::exchange(connection.partial_frame, nullptr)) {
    context_.counters.discarded_input_bytes.add(partial->size);
    context_.pool.release(partial);
  }
  if (!connection.backlog.empty()) context_.counters.backlogged_connections.subtract();
  connection.backlog.clear(context_.pool);
  timers.cancel(connection.handle.stream);
  context_.transport.close(connection.handle.stream);
  context_.tell_control(Closed{connection.handle});
}

void Connections::close_all(CloseReason reason) {
  for_each([&](Connection& connection) { close(connection, reason); });
}

void Connections::release(ConnectionHandle handle) {
  Connection* const connection = find(handle);
  if (connection == nullptr || --connection->holds > 0) return;
  connection->last_heard = context_.now;  // it was the broker that did not listen
  make_runnable(*connection);
}

void Connections::release_all(std::vector<ConnectionHandle>& handles) {
  for (const ConnectionHandle handle : handles) release(handle);
  handles.clear();
}

void Connections::make_runnable(Connection& connection) {
  if (connection.runnable || (connection.backlog.empty() && !connection.input_ended)) return;
  connection.runnable = true;
  runnable.push_back(connection.handle);
}

void Connections::set_room(Peer& peer, Room room) {
  peer.room = room;
  if (room == Room::kWaiting) return;
  for (const Peer::Waiter& waiter : peer.waiters) {
    context_.counters.wait_for_room_ns.add((context_.now - waiter.since).count());
    release(waiter.sender);
  }
  peer.waiters.clear();
}

void Connections::remove_peer(Peer& peer) {
  set_room(peer, Room::kFull);
  context_.peers.remove(peer);
}

void Connections::gauge(Connection& connection) {
  Traffic& queued = context_.counters.queued_by_peer_type[connection.peer_type];
  const OutputQueue& output = connection.output;
  queued.messages.add(output.frames() - std::exchange(connection.gauged_frames, output.frames()));
  queued.bytes.add(output.bytes() - std::exchange(connection.gauged_bytes, output.bytes()));
}

}  // namespace mx::dataplane
