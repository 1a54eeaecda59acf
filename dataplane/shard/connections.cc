#include "dataplane/shard/connections.h"

#include "proto/invariant.h"

namespace mx::dataplane {

void Connections::open(StreamId stream, const proto::SocketAddress& remote) {
  while (stream / kPageSize >= pages_.size()) pages_.push_back(std::make_unique<Page>());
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
  if (OutputQueue unsent = std::exchange(connection.output, {}); !unsent.empty())
    dead_queues.push_back({std::move(unsent), connection.peer_type, loss, connection.handle});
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
  connection.pending_key.reset();
  gauge_input(connection);
  timers.cancel(connection.handle.stream);
  context_.transport.close(connection.handle.stream);
  context_.tell_control(Closed{connection.handle});
}

void Connections::close_all(CloseReason reason) {
  for_each([&](Connection& connection) { close(connection, reason); });
}

void Connections::release(ConnectionHandle handle) {
  Connection* const connection = find(handle);
  if (connection == nullptr) return;
  MX_INVARIANT(connection->holds > 0);
  if (--connection->holds > 0) return;
  connection->last_heard = connection->last_held = context_.now;  // it was the broker that did not listen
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

void Connections::wait_for_room(Connection& sender, Peer& peer) {
  if (peer.holds == nullptr) peer.holds = std::make_unique<Peer::Holds>();
  peer.holds->waiters.push_back({hold(sender), context_.now});
  context_.counters.held_senders.add();
  context_.counters.by_peer_type[peer.type].held_senders.add();
}

void Connections::set_queue_status(Peer& peer, const QueueStatus& status) {
  peer.queue = status;
  if (peer.holds == nullptr) return;
  auto& [waiters, waited] = *peer.holds;
  // A held sender is often blocked in its write, and so does not read. It inherits the progress of the peer that it
  // waits for, lest it be taken for stopped. Peers that wait for each other inherit nothing new, and so time out.
  for (const Peer::Waiter& waiter : waiters) {
    if (Connection* const sender = find(waiter.sender))
      sender->last_progress = std::max(sender->last_progress, status.last_progress);
  }
  if (status.room == Room::kFullHold || waiters.empty()) return;
  for (const Peer::Waiter& waiter : waiters) {
    waited += context_.now - waiter.since;
    context_.counters.wait_for_room_ns.add((context_.now - waiter.since).count());
    release(waiter.sender);
  }
  context_.counters.held_senders.subtract(waiters.size());
  context_.counters.by_peer_type[peer.type].held_senders.subtract(waiters.size());
  waiters.clear();
}

void Connections::remove_peer(Peer& peer) {
  set_queue_status(peer, {Room::kFullDrop, Room::kFullDrop, Room::kFullDrop});
  context_.peers.remove(peer);
}

void Connections::gauge(Connection& connection) {
  PeerTypeGauges& gauges = context_.counters.by_peer_type[connection.peer_type];
  const OutputQueue& output = connection.output;
  gauges.queued_messages.add(output.frames() - std::exchange(connection.gauged_frames, output.frames()));
  gauges.queued_bytes.add(output.bytes() - std::exchange(connection.gauged_bytes, output.bytes()));
}

void Connections::gauge_input(Connection& connection) {
  const std::uint32_t bytes = connection.backlog.memory_bytes() +
                              (connection.partial_frame != nullptr ? connection.partial_frame->capacity : 0);
  context_.memory.add_input(std::int64_t{bytes} - std::exchange(connection.gauged_input_bytes, bytes));
}

}  // namespace mx::dataplane
