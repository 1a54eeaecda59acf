// What a connection's timer does: heartbeats, silence, retries while blocked, and the end of a stop. Shard thread.
#pragma once

#include "dataplane/shard/writer.h"

namespace mx::dataplane {

// Reading and writing only store the time. The timer looks at it when it fires, and sets itself again.
class Liveness {
 public:
  static constexpr Duration kHeartbeatAfter = std::chrono::seconds(3);
  // A held sender may have closed its socket, and a byte that we write to that destroys what it still had to send.
  static constexpr Duration kHeartbeatWhileHeld = std::chrono::seconds(60);
  // Closing sooner would let the peer's next heartbeat reset the connection and destroy what it has not read.
  static constexpr Duration kLinger = std::chrono::seconds(1);

  Liveness(ShardContext& context, Connections& connections, Writer& writer)
      : context_(context), connections_(connections), writer_(writer) {}

  void advance() {
    connections_.timers.advance(context_.now, [&](StreamId stream) { check(connections_.at(stream)); });
  }

  void check(Connection& connection);

  // The shard itself did not run for this long, which counts against nobody.
  void excuse(Duration pause);

 private:
  void linger(Connection& connection);
  Instant send_heartbeat_if_due(Connection& connection, const PeerType& type);

  ShardContext& context_;
  Connections& connections_;
  Writer& writer_;
};

}  // namespace mx::dataplane
