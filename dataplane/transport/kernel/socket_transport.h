// What the io_uring and epoll transports have in common: the sockets, dealing them to shards, and waking.
#pragma once

#include <array>
#include <vector>

#include "dataplane/counter.h"
#include "dataplane/inbox.h"
#include "dataplane/transport/kernel/splicer.h"
#include "proto/descriptor.h"

namespace mx::dataplane {

class SocketTransport : public Transport {
 public:
  using Listeners = std::array<Descriptor, 2>;  // by Listener

  // Makes this the one that accepts, dealing sockets to `shards` in turn. Before any of them starts.
  void accept_for(Listeners listeners, std::vector<SocketTransport*> shards);

  void wake() final;
  std::size_t forward(StreamId stream, std::span<iovec> queued, std::string_view input) final;
  void read_sparingly(bool on) override { sparing_ = on; }
  void shutdown_output(StreamId stream) final;
  bool all_acknowledged(StreamId stream) final;
  bool is_dead(StreamId stream) final;
  std::uint64_t accept_failures() const final { return accept_failures_.get(); }

 protected:
  SocketTransport();

  // A socket that this shard now owns has become `stream`.
  virtual void adopt(StreamId stream) = 0;

  void deal(Descriptor socket, Listener listener);
  // Returns whether another shard had dealt this one any.
  bool take_dealt();

  // Returns whether accepting must rest: trying again at once, with no descriptor to be had, would spin.
  bool note_accept_error(int error, Instant now);
  bool may_accept(Instant now) const { return now >= accept_rests_until_; }

  // Whether a stream's reads have lately been large enough for forward(), which costs each read a further system call.
  class Bulk {
   public:
    void note_read(std::size_t bytes) { credit_ = bytes >= kForwardFromBytes ? 16 : credit_ - (credit_ > 0); }
    explicit operator bool() const { return credit_ > 0; }

   private:
    std::uint8_t credit_ = 0;
  };

  // One read, and on_data() with it. Returns 0 at the end of the stream, -errno, or else the size.
  ssize_t read_and_deliver(StreamId stream, Bulk& bulk);

  int socket_of(StreamId stream) const { return sockets_[stream].get(); }
  void close_socket(StreamId stream);
  void reuse(StreamId stream) { free_streams_.push_back(stream); }

  StreamEvents* events_ = nullptr;
  Listeners listeners_;
  bool sparing_ = false;
  const Descriptor wake_event_;  // watched for edges, so never read

 private:
  struct Dealt {
    Descriptor socket;
    Listener listener;
  };

  void open(Dealt dealt);

  Splicer splicer_;
  std::vector<Descriptor> sockets_;
  std::vector<StreamId> free_streams_;
  std::vector<SocketTransport*> shards_;
  std::size_t next_shard_ = 0;
  Instant accept_rests_until_;
  Counter accept_failures_;
  Inbox<Dealt> dealt_;  // bounded by the descriptor limit
};

}  // namespace mx::dataplane
