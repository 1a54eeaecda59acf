// A shard: one thread, one transport and its own connections. shard.cc has the turn.
#pragma once

#include "dataplane/shard/changes.h"

namespace mx::dataplane {

// Made and destroyed on the main thread, while no shard runs.
class Shard final : private StreamEvents {
 public:
  Shard(SharedState& shared, unsigned index, Transport& transport, std::shared_ptr<const RulesTable> rules);
  ~Shard();

  // The shard's thread: start(), then turns until it is told to quit.
  void run();

  // The same in steps, for tests.
  void start() { context_.transport.start(*this); }
  bool turn();  // returns whether it found work
  void sleep();
  bool has_quit() const { return changes_.has_quit(); }

 private:
  void on_open(StreamId stream, const proto::SocketAddress& remote, Listener listener) override;
  std::span<char> input_space(StreamId stream) override;
  void on_data(StreamId stream, std::string_view bytes) override;
  void on_end(StreamId stream, bool failed) override;
  void on_writable(StreamId stream) override;
  void on_rings(StreamId stream) override { connections_.at(stream).uses_rings = true; }
  void on_bad_ring(StreamId stream) override { reader_.close(connections_.at(stream), CloseReason::kBadRing); }

  void on_shard_message(unsigned from, const ShardMessage& message);
  void on_tick();

  ShardContext context_;
  Connections connections_{context_};
  Mailboxes mail_{context_};
  RecordBuffer recording_{context_, connections_};
  Writer writer_{context_, connections_, mail_};
  Losses losses_{context_, connections_, writer_, mail_};
  Forwarder forwarder_{context_, connections_, writer_, mail_, losses_, recording_};
  ReturnBuffer returns_{context_, connections_, mail_, losses_, forwarder_, recording_};
  Snapshots snapshots_{context_, connections_, writer_, mail_, recording_};
  Throttle throttle_{context_, connections_};
  Reader reader_{context_, connections_, writer_, forwarder_, recording_, returns_, throttle_};
  Liveness liveness_{context_, connections_, writer_};
  Changes changes_{context_,  connections_, mail_,    writer_,    losses_,  reader_,
                   liveness_, recording_,   returns_, snapshots_, throttle_};
  Instant next_tick_;
  Instant next_trim_;
  std::uint64_t busy_ns_at_trim_ = 0;
};

}  // namespace mx::dataplane
