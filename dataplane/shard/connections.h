// A shard's connections: their opening and closing, and the holds that pause their input. Shard thread.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <vector>

#include "dataplane/shard/connection.h"
#include "dataplane/shard/context.h"
#include "dataplane/shard/timing_wheel.h"

namespace mx::dataplane {

class Connections {
 public:
  explicit Connections(ShardContext& context) : timers(context.now), context_(context) {}

  void open(StreamId stream, const proto::SocketAddress& remote);
  // Takes it out of routing, and moves its queue to `dead_queues`. Not while a run is open: see Forwarder.
  void retire(Connection& connection, CloseReason reason);
  void close(Connection& connection, CloseReason reason);
  void close_all(CloseReason reason);

  Connection& at(StreamId stream) { return (*pages_[stream / kPageSize])[stream % kPageSize]; }
  Connection* find(ConnectionHandle handle) {
    Connection& connection = at(handle.stream);
    return connection.handle == handle && connection.state != Connection::State::kClosed ? &connection : nullptr;
  }

  template <typename Function>
  void for_each(Function function) {
    for (const auto& page : pages_) {
      for (Connection& connection : *page) {
        if (connection.state != Connection::State::kClosed) function(connection);
      }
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

  // Holds the sender until the peer has room, has gone or is given up on.
  void wait_for_room(Connection& sender, Peer& peer);
  void set_queue_status(Peer& peer, const QueueStatus& status);
  void remove_peer(Peer& peer);

  // Brings the queue gauges of its peer type up to date.
  void gauge(Connection& connection);
  // The same for what its input takes of the memory.
  void gauge_input(Connection& connection);

  // What retired connections had not been sent, and what has expired, until Losses has counted and reported it.
  struct DeadQueue {
    OutputQueue output;
    PeerTypeIndex peer_type;
    DropReason reason;
    ConnectionHandle connection;
  };
  std::deque<DeadQueue> dead_queues;
  TimingWheel timers;

 private:
  // By stream. Allocated one by one, each would be rounded up to the allocator's next size.
  static constexpr StreamId kPageSize = 256;
  using Page = std::array<Connection, kPageSize>;

  ShardContext& context_;
  std::vector<std::unique_ptr<Page>> pages_;
};

}  // namespace mx::dataplane
