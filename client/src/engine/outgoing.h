// A frame on its way out, where its bytes live, and the queue in which it waits for room. Under the engine's lock.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "client/src/engine/fifo.h"
#include "client/src/engine/local_ptr.h"
#include "client/src/engine/poller.h"
#include "multiplexer/basic_client.h"

namespace multiplexer::detail {

struct Batch;

// Follows a message, or a flush, for whoever asked to know how it ends. Most messages have none.
struct Ticket {
  enum State : std::uint8_t { kPending, kWritten, kLost };

  State state = kPending;
  unsigned copies = 0;  // those still on their way
  // The connection whose queue took it, and in the end the one that wrote it. Empty while it waits.
  ConnectionWrapper connection;
  SendCallback done;
  std::shared_ptr<Batch> batch;  // the records that share its fate

  // Called once, inside the engine: at the end, or by the timer if that comes first.
  std::function<void(const Ticket&)> on_end;
  std::unique_ptr<Timer> timer;
};

using TicketPtr = std::shared_ptr<Ticket>;

enum class Origin : std::uint8_t {
  kProgram,     // a flush waits for it, and its drop is reported
  kLibrary,     // a query's request, a refusal, a confirmation: a flush waits for it, and nothing is reported
  kAttempt,     // one try at a confirmed batch, which has its own place in the ledger
  kConnection,  // means something on one connection only, and ends with it
};

using FrameBlock = LocalPtr<std::unique_ptr<char[]>>;

struct Frame {
  FrameBlock block;
  std::string_view bytes;
};

struct Outgoing {
  Frame frame;
  std::uint64_t id = 0;
  std::uint64_t sequence = 0;  // the order in which the program sent
  Time deadline = kNever;      // of its waiting; in a connection's queue it has none
  TicketPtr ticket;
  std::weak_ptr<Lane> lane;
  std::uint32_t type = 0;
  Origin origin = Origin::kConnection;
  bool pinned = false;
  bool copy = false;  // one of those that go on every connection
};

// Lays frames end to end in shared blocks. A frame moves between queues without being copied, and a run of them is one
// piece of a write.
class FrameArena {
 public:
  // Returns where to write the frame's bytes.
  char* allocate(std::size_t bytes, Frame& frame) {
    if (bytes > kBlockBytes - used_ || current_.unique()) [[unlikely]] {
      if (bytes > kBlockBytes) return allocate_alone(bytes, frame);
      start_block();
    }
    char* at = current_->get() + used_;
    used_ += bytes;
    frame.block = current_;
    frame.bytes = {at, bytes};
    return at;
  }

 private:
  static constexpr std::size_t kBlockBytes = 256 * 1024;
  static constexpr std::size_t kKeptBlocks = 8;

  static char* allocate_alone(std::size_t bytes, Frame& frame);
  void start_block();

  FrameBlock current_;
  std::size_t used_ = kBlockBytes;
  std::vector<FrameBlock> kept_;
};

// Messages that wait, in order, each until its own deadline.
class WaitingQueue {
 public:
  bool empty() const { return items_.empty(); }
  std::size_t size() const { return items_.size(); }
  const Outgoing& front() const { return items_.front(); }
  Outgoing take() { return items_.take(); }
  void push(Outgoing&& outgoing);

  // Moves those whose time is up to `expired`, and returns when to call again.
  Time expire(Time now, Fifo<Outgoing>& expired);

 private:
  Fifo<Outgoing> items_;
  Time earliest_ = kNever;  // a lower bound
  Time latest_;
  bool by_deadline_ = true;  // as it is when all have one timeout: then only the front can be due
};

}  // namespace multiplexer::detail
