// What the io_uring and epoll transports have in common: the sockets, assigning them to shards, and waking.
#pragma once

#include <array>
#include <vector>

#include "dataplane/counter.h"
#include "dataplane/mpsc_queue.h"
#include "dataplane/transport/source.h"
#include "proto/descriptor.h"

namespace mx::dataplane {

class SocketTransport : public Source {
 public:
  using Listeners = std::array<Descriptor, 3>;  // by Listener

  // Makes this the one that accepts, assigning sockets to `shards` in turn. Before any of them starts.
  void accept_for(Listeners listeners, std::vector<SocketTransport*> shards);

  // After that. Each shard has a local listener of its own, and keeps what it accepts there.
  void accept_locally(Descriptor listener) {
    listeners_[static_cast<std::size_t>(Listener::kLocal)] = std::move(listener);
  }

  StreamId connect(const proto::SocketAddress& remote) final;
  bool send_descriptor(StreamId stream, std::string_view bytes, int descriptor) final;
  void wake() final;
  void limit_reads(std::size_t max_bytes) override { read_limit_bytes_ = max_bytes; }
  void shutdown_output(StreamId stream) final;
  std::size_t unacknowledged_bytes(StreamId stream) final;
  bool is_dead(StreamId stream) final;
  std::uint64_t accept_failures() const final { return accept_failures_.get(); }

 protected:
  SocketTransport();

  // A socket that this shard now owns has become `stream`. One that is `connecting` becomes writable when it is done.
  virtual void adopt(StreamId stream, bool connecting) = 0;
  // For a socket that is done connecting: whether it failed, and the event that says so.
  bool connect_failed(StreamId stream) const;
  void report_connect(StreamId stream, bool failed);

  void assign(Descriptor socket, Listener listener);
  // Returns whether another shard had assigned this one any.
  bool open_assigned();

  // Returns whether accepting must rest: trying again at once, with no descriptor to be had, would spin.
  bool note_accept_error(int error, Instant now);
  bool may_accept(Instant now) const { return now >= accept_rests_until_; }

  // One read, and on_data() with it. Returns 0 at the end of the stream, -errno, or else the size.
  ssize_t read_and_deliver(StreamId stream);

  int socket_of(StreamId stream) const { return sockets_[stream].get(); }
  void close_socket(StreamId stream) { sockets_[stream] = {}; }
  void reuse(StreamId stream) { free_streams_.push_back(stream); }

  StreamEvents* events_ = nullptr;
  Listeners listeners_;
  std::size_t read_limit_bytes_ = SIZE_MAX;
  const Descriptor wake_event_;  // watched for edges, so never read

 private:
  struct Accepted {
    Descriptor socket;
    Listener listener;
  };

  void open(Accepted accepted);
  StreamId add_socket(Descriptor socket);

  std::vector<Descriptor> sockets_;
  std::vector<StreamId> free_streams_;
  std::vector<SocketTransport*> shards_;
  std::size_t next_shard_ = 0;
  Instant accept_rests_until_;
  Counter accept_failures_;
  MpscQueue<Accepted> assigned_;  // bounded by the descriptor limit
};

}  // namespace mx::dataplane
