// One connection to a broker, from the look-up of its name to its close: handshake, frames in and out, heartbeats.
// Under the engine's lock; only the thread that runs the turns reads.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "client/src/engine/access.h"
#include "client/src/engine/input.h"
#include "client/src/engine/outgoing.h"
#include "client/src/engine/stream.h"
#include "proto/envelope.h"

namespace multiplexer::detail {

class Engine;

class Connection {
 public:
  enum class Phase : std::uint8_t {
    kResolving,
    kConnecting,
    kGreeting,  // our welcome is out, and the broker's has not come
    kLive,
    kBroken,   // a write failed; what the broker sent before is still read
    kClosing,  // our side is closed, and what is read is dropped
    kEnded,
  };

  Connection(Engine& engine, HostAndPort target);

  void start();
  // Goes on if its look-up has finished.
  void check_lookup();
  void on_ready(std::uint32_t events);
  // The polite close; one that is not established is simply ended.
  void close();
  // Hands on what it had not written, once a write has failed.
  void check_broken();
  void update_interest();

  Phase phase() const { return phase_; }
  const ConnectionWrapper& wrapper() const { return wrapper_; }
  ConnectionState& state() const { return *state_; }
  std::string name() const;
  Time heard_at() const { return heard_at_; }

  bool has_room() const { return queue_.size() < CONNECTION_QUEUE_SIZE; }
  bool idle() const { return queue_.empty(); }
  // Queues the frame, full or not.
  void push(Outgoing&& outgoing);
  void write();
  // Writes once enough has gathered, so that only a socket that takes no more makes the queue full.
  void write_if_gathered() {
    if (!blocked_ && (queued_bytes_ >= kGatheredBytes || !has_room())) write();
  }
  // Empties the queue. A frame written in part is among them: the broker never saw it whole.
  Fifo<Outgoing> take_queue();

  // The outbox's: messages that must go here, and found no room.
  WaitingQueue waiting;
  // The subscription's: the last change in effect here.
  std::uint64_t subscription_confirmed = 0;

  // The broker list's: what decides whether new traffic comes here.
  struct Standing {
    bool first = false;    // of its broker: no attempt came before
    bool suspect = false;  // silent through a whole stage of a query
    bool leaving = false;
    Time welcomed_at = kNever;
    Time embargo_until;  // not used at all before this
    Time settled_at;     // used before this only when there is no other
    Time grace_until;    // leaving, and still used until this when no other has settled
  } standing;

 private:
  static constexpr std::size_t kGatheredBytes = 96 * 1024;

  void try_next_address(std::string failure);
  void establish();
  bool read();
  void take_frames();
  void take_welcome(const mx::proto::Envelope& envelope);
  void finish_written(std::size_t bytes);
  void on_timer();
  void check_liveness();
  void enter(Phase phase, const std::string& why);

  Engine& engine_;
  std::shared_ptr<ConnectionState> state_;
  ConnectionWrapper wrapper_;
  ConnectionWrapper resolved_wrapper_;  // for received messages; the same as wrapper_ from the welcome on
  Phase phase_ = Phase::kResolving;
  Timer timer_;

  std::shared_ptr<Lookup> lookup_;
  std::vector<SocketAddress> addresses_;
  std::size_t next_address_ = 0;
  std::unique_ptr<Stream> stream_;

  Fifo<Outgoing> queue_;
  std::size_t queued_bytes_ = 0;
  std::size_t front_bytes_written_ = 0;
  bool blocked_ = false;
  bool write_failed_ = false;
  Time wrote_at_;

  InputBuffer input_;
  std::size_t awaited_frame_bytes_ = 0;
  std::uint64_t dropped_while_closing_ = 0;
  Time heard_at_;
  Time checked_at_;
  Duration silent_for_{};
};

}  // namespace multiplexer::detail
