// A shard's connections: their opening and closing, and the holds that pause their input. Shard thread.
#pragma once

#include <memory>
#include <vector>

#include "dataplane/shard/connection.h"
#include "dataplane/shard/context.h"
#include "dataplane/shard/timing_wheel.h"

namespace mx::dataplane {

class Connections {
 public:
  explicit Connections(ShardContext& context) : memory(context.pool), timers(context.now), context_(context) {}

  void open(StreamId stream, const proto::SocketAddress& remote);
  // Takes it out of routing, and drops and counts its queue. Not while a run is open: see Forwarder.
  void retire(Connection& connection, CloseReason reason);
  void close(Connection& connection, CloseReason reason);
  void close_all(CloseReason reason);

  Connection& at(StreamId stream) { return *connections_[stream]; }
  Connection* find(ConnectionHandle handle) {
    Connection& connection = at(handle.stream);
    return connection.handle == handle && connection.state != Connection::State::kClosed ? &connection : nullptr;
  }

  template <typename Visit>
  void for_each(Visit visit) {
    for (const auto& connection : connections_) {
      if (connection && connection->state != Connection::State::kClosed) visit(*connection);
    }
  }

  // Whoever holds a connection keeps its handle, and releases it once.
  ConnectionHandle hold(Connection& connection) {
    ++connection.holds;
    return connection.handle;
  }
  void release(ConnectionHandle handle);
  void release_all(std::vector<ConnectionHandle>& handles);

  // Queues it for the reader, if it has input in hand.
  void make_runnable(Connection& connection);
  std::vector<ConnectionHandle> runnable;

  void set_room(Peer& peer, Room room);
  void remove_peer(Peer& peer);

  // Brings the queue gauges of its peer type up to date.
  void gauge(Connection& connection);

  QueueMemory memory;
  TimingWheel timers;

 private:
  ShardContext& context_;
  std::vector<std::unique_ptr<Connection>> connections_;  // by stream
};

}  // namespace mx::dataplane
