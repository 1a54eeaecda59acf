// What a shard needs of the network: byte streams that it polls and writes in batches. Every call is made on the
// shard's thread unless it says otherwise, and none blocks but wait().
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "dataplane/clock.h"
#include "dataplane/memory/block_pool.h"
#include "proto/network.h"

namespace mx::dataplane {

// Chosen by the transport: small and dense, since it indexes arrays. It may be used again after close().
using StreamId = std::uint32_t;

// Where a stream came in. kLocal is the Unix socket for shared memory, and kNone is for one that this side opened.
enum class Listener : std::uint8_t { kPlain, kTls, kLocal, kNone };

// What a stream is given in one poll, so that a flood cannot starve the others. A read straight from a socket may fill
// the stream's input_space() instead.
inline constexpr std::size_t kReadBudgetBytes = 128 * 1024;

// Called from inside Transport::poll() only. A callback may call any method of the transport but poll(), wait() and
// send(), for any stream. No event comes for a stream after its close().
class StreamEvents {
 public:
  virtual void on_open(StreamId stream, const proto::SocketAddress& remote, Listener listener) = 0;
  // Where the stream's next input is best read to; never empty. An on_data() that follows at once, with bytes that
  // start there, need not copy them.
  virtual std::span<char> input_space(StreamId stream) = 0;
  // Once a poll for a stream, however many packets brought the bytes. They are all taken, and are valid during the
  // call only.
  virtual void on_data(StreamId stream, std::string_view bytes) = 0;
  // No more input: end of stream, or a failure. Comes once, after all data. The stream stays until close().
  virtual void on_end(StreamId stream, bool failed) = 0;
  // After a short send: it is worth trying again.
  virtual void on_writable(StreamId stream) = 0;
  // Its peer has taken the offer of shared memory.
  virtual void on_rings(StreamId /*stream*/) {}
  // Its peer has written what is impossible into the header of a ring. It must be closed.
  virtual void on_bad_ring(StreamId /*stream*/) {}

 protected:
  ~StreamEvents() = default;
};

inline std::size_t total_bytes(std::span<const iovec> parts) {
  std::size_t bytes = 0;
  for (const iovec& part : parts) bytes += part.iov_len;
  return bytes;
}

struct Send {
  StreamId stream = 0;
  std::span<iovec> parts;
  std::size_t bytes = 0;  // of all parts
  // The block that each part lies in, or none at all. Bytes that were offered in a block never change.
  std::span<Block* const> blocks;

  // The results. Less than `bytes` without `failed` means blocked, and on_writable() will follow.
  std::size_t taken = 0;
  bool failed = false;  // on_end() follows, or came already
  // Of what was not taken, so much has been worked on, as TLS encrypts ahead. It must come first in the next send.
  std::size_t begun = 0;
};

// What a transport holds for one stream, and counts against --max-memory.
struct HeldMemory {
  std::size_t input_bytes = 0;  // for what it cannot deliver yet, a handshake included
  std::size_t other_bytes = 0;  // output and state

  std::size_t total_bytes() const { return input_bytes + other_bytes; }
};

// For the broker's welcome. The views last until the transport is next called.
struct RingOffer {
  std::string_view socket;
  std::string_view secret;
  std::string_view proof;
};

class Transport {
 public:
  virtual ~Transport() = default;

  // The first call on the shard's thread. The transport is made and destroyed on another.
  virtual void start(StreamEvents& events) = 0;

  // Delivers what has happened and runs the transport's own timers. Returns whether there was anything to do.
  virtual bool poll(Instant now) = 0;

  // Sleeps until poll() may have work, wake() is called or the time is up. It may return early. It is called after a
  // poll() that returned false, so anything that close() or shutdown_output() left to do since must be done first.
  virtual void wait(Duration timeout) = 0;

  // Any thread. Ends the current wait(), or else the next.
  virtual void wake() = 0;

  // Writes what each stream takes now, and fills in the results. A stream appears at most once. The transport keeps no
  // pointer into the parts unless it shares their blocks.
  virtual void send(std::span<Send> sends) = 0;

  // Back-pressure. What was already received may still be delivered after stop_reading().
  virtual void stop_reading(StreamId stream) = 0;
  virtual void resume_reading(StreamId stream) = 0;

  // Memory is short: from here on, within the poll that is under way too, a stream is given `max_bytes` at a time, so
  // that little is on its way when stop_reading() comes. DPDK cuts no packet, nor TLS a record, and the packets that
  // this poll has received already are delivered. SIZE_MAX lifts it.
  virtual void limit_reads(std::size_t /*max_bytes*/) {}

  // End of stream, after what was taken. Input goes on.
  virtual void shutdown_output(StreamId stream) = 0;
  // Like close(2): what was taken is still sent if it can be, unless there is unread input.
  virtual void close(StreamId stream) = 0;

  // How much of what was taken the other side has not acknowledged yet.
  virtual std::size_t unacknowledged_bytes(StreamId stream) = 0;
  // Whether the connection is known to be closed or reset from the other side, read or not.
  virtual bool is_dead(StreamId stream) = 0;

  virtual HeldMemory held_memory(StreamId /*stream*/) { return {}; }

  // Nothing, from a transport that has no shared memory.
  virtual std::optional<RingOffer> offer_rings(StreamId /*stream*/) { return std::nullopt; }
  // Sends one packet with a descriptor, at once, on a stream of Listener::kLocal. Returns whether it went.
  virtual bool send_descriptor(StreamId /*stream*/, std::string_view /*bytes*/, int /*descriptor*/) { return false; }

  // Closes the listeners.
  virtual void stop_accepting() = 0;

  // Any thread.
  virtual std::uint64_t accept_failures() const = 0;
};

}  // namespace mx::dataplane
