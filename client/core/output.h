// Frames on their way out: the blocks that hold their bytes, and the queue in which they wait for room.
//
// Frames that were sent alike lie end to end, and share one Run. So a plain event leaves no record of its own, and is
// found again by scanning if it must be reported.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "client/core/context.h"
#include "client/core/local_ptr.h"

namespace multiplexer::core {

// Follows a message, or a flush, for whoever asked to know how it ends. Most messages have none.
struct Ticket {
  enum State : std::uint8_t { kPending, kWritten, kLost };

  State state = kPending;
  unsigned copies = 0;  // those still on their way
  Token token = 0;
  bool patient = false;  // its time to be reported by does not run out while there is progress
  Time advanced_at;      // of a flush: when one of its messages last ended
  // The connection whose queue took it, and in the end the one that wrote it. Empty while it waits.
  ConnectionWrapper connection;
  std::vector<Token> record_tokens;  // of a batch
  std::size_t heap_position = 0;
  Time moved_at;  // when it last went on after waiting for its key to move; kNever while it waits
  // Of a query's attempt, for its stamp.
  Time stage_deadline = kNever;
  std::uint32_t check = 0;
};

using TicketPtr = std::shared_ptr<Ticket>;

enum class Origin : std::uint8_t {
  kProgram,     // a flush waits for it, and its drop is reported
  kLibrary,     // a query's request, a refusal, a confirmation: a flush waits for it, and nothing is reported
  kAttempt,     // one try at a confirmed batch, which has its own place in the ledger
  kConnection,  // means something on one connection only, and ends with it
  kStranded,    // the program's, and begun on a connection that went silent: it counts as written, unless that ends
};

enum class Order : std::uint8_t {
  kNone,
  kByKey,    // it goes where its key does
  kStamped,  // and each frame ends with an epoch
};

struct OutputBlock {
  OutputBlock(std::size_t size, std::size_t& total)
      : bytes(new char[size]), capacity(size), total_bytes(total += size) {}
  ~OutputBlock() { total_bytes -= capacity; }

  std::unique_ptr<char[]> bytes;
  std::size_t capacity;
  std::size_t& total_bytes;
};

using OutputBlockPtr = LocalPtr<OutputBlock>;

class OutputBlocks {
 public:
  static constexpr std::size_t kBlockBytes = 256 * 1024;
  static constexpr std::size_t kKeptBlocks = 8;

  OutputBlockPtr take(std::size_t least_bytes);
  std::size_t allocated_bytes() const { return allocated_bytes_; }

 private:
  std::size_t allocated_bytes_ = 0;
  std::vector<OutputBlockPtr> kept_;
};

struct Run {
  std::string_view bytes() const { return {begin, end}; }
  std::size_t size() const { return end - begin; }
  // Cuts off the frames that lie whole in the first `bytes`, and returns them as a run with no ticket.
  Run take_whole_frames(std::size_t bytes);
  Time deadline_given(Time progress_at) const {
    return patient ? std::max(deadline, progress_at + kDefaultTimeout) : deadline;
  }

  OutputBlockPtr block;
  const char* begin = nullptr;
  const char* end = nullptr;
  std::uint64_t sequence = 0;  // the order in which runs began
  Duration timeout{};
  Time deadline = kNever;  // of its waiting; in a connection's queue it has none
  LanePtr lane;
  TicketPtr ticket;
  std::uint64_t label_id = 0;  // with label_type, what to report in place of what its bytes say
  std::uint32_t label_type = 0;
  std::uint32_t frames = 1;
  Origin origin = Origin::kConnection;
  Order order = Order::kNone;
  bool is_attempt = false;  // its stamp and checksum are written when it gets a connection
  bool open = false;        // another frame may join it
  bool labelled = false;
  bool patient = false;
  bool copy = false;  // one of those that go on every connection
};

// Lays frames end to end.
class FrameArena {
 public:
  explicit FrameArena(OutputBlocks& blocks) : blocks_(blocks) {}

  // Where to write the next frame. Nothing is used up until take() or skip().
  char* reserve(std::size_t bytes) {
    if (bytes > static_cast<std::size_t>(end_ - next_)) [[unlikely]]
      start_block(bytes);
    return next_;
  }
  char* next() const { return next_; }
  std::size_t room() const { return end_ - next_; }
  // Whether the reserved frame lies right behind `run`.
  bool follows(const Run& run) const { return run.end == next_ && &*run.block == &*block_; }
  void skip(std::size_t bytes) { next_ += bytes; }
  Run take(std::size_t bytes);

 private:
  void start_block(std::size_t bytes);

  OutputBlocks& blocks_;
  OutputBlockPtr block_;
  char* next_ = nullptr;
  char* end_ = nullptr;
};

// Runs that wait, in order, each until its own deadline.
class WaitingQueue {
 public:
  bool empty() const { return runs_.empty(); }
  std::size_t frames() const { return frames_; }
  const Run& front() const { return runs_.front(); }
  Run take() {
    frames_ -= runs_.front().frames;
    return runs_.take();
  }
  void push(Run&& run);
  Run& back() const { return runs_.back(); }
  void note_joined_frame() { ++frames_; }

  // Moves those whose time is up to `expired`, and returns when to call again.
  Time expire(Time now, Time progress_at, Fifo<Run>& expired);

 private:
  Fifo<Run> runs_;
  std::size_t frames_ = 0;
  Time check_at_ = kNever;
};

}  // namespace multiplexer::core
