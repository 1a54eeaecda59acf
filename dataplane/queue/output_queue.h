// The frames that wait to be written to one connection. An empty queue holds no memory. Shard thread.
#pragma once

#include <sys/uio.h>

#include <span>

#include "dataplane/queue/policy.h"
#include "dataplane/queue/queue_memory.h"
#include "dataplane/queue/segment_list.h"

namespace mx::dataplane {

class OutputQueue {
 public:
  void append(const Run& run, QueueMemory& memory) {
    SegmentList& list = paused_ && !run.handling.is_urgent ? kept_ : sendable_;
    if (run.is_shared()) return append_shared(list, run, memory);
    if (open_block_ == nullptr || open_block_->spare() < run.bytes.size() ||
        open_block_->queue_segments == UINT16_MAX) {
      open_block(run.bytes.size(), memory);
    }
    if (!continues(list.back(), open_block_, open_block_->size, run)) start_private_segment(list, run, memory);
    open_block_->append(run.bytes);
    list.extend_back(run.bytes.size(), run.frames);
  }

  // Points `parts` at the front of what may be sent, and `blocks` at what holds each, until `max_bytes` is reached.
  // Returns how many it filled.
  std::size_t gather(std::span<iovec> parts, std::span<Block*> blocks, std::size_t max_bytes) const;
  void consume(std::size_t written_bytes, QueueMemory& memory);

  // The queue has begun to wait: copies small parts out of large blocks, so that it does not keep those alive.
  void unpin(QueueMemory& memory);

  // Keeps back all that is not urgent, but for the first `offered_bytes`, which the transport has seen.
  void pause(std::size_t offered_bytes);
  void resume();
  bool is_paused() const { return paused_; }

  // Drops the oldest segment, calling `lose(run)` with its frames, of which none was fully written. That must settle
  // the run's fan-out.
  template <typename Lose>
  void discard_front(QueueMemory& memory, Lose lose) {
    resume();
    written_of_first_frame_ = 0;
    Segment* const segment = sendable_.pop_front();
    lose(Run{.bytes = segment->bytes(),
             .frames = segment->frames,
             .handling = segment->handling,
             .fan_out = segment->fan_out});
    free_segment(segment, memory);
  }

  bool empty() const { return sendable_.empty() && kept_.empty(); }
  bool has_sendable() const { return !sendable_.empty(); }
  std::uint64_t frames() const { return std::uint64_t{sendable_.frames()} + kept_.frames(); }
  std::uint64_t bytes() const { return sendable_.bytes() + kept_.bytes() - written_of_first_frame_; }

  QueueLoad load() const { return {frames(), bytes(), memory_bytes_}; }
  // Without what a pause keeps back.
  QueueLoad sendable_load() const { return {sendable_.frames(), sendable_.bytes(), sendable_.bytes()}; }

 private:
  static bool continues(const Segment* last, const Block* block, std::size_t offset, const Run& run) {
    return last != nullptr && last->block == block && last->end == offset && last->handling == run.handling &&
           last->fan_out == nullptr && run.fan_out == nullptr;
  }
  void open_block(std::size_t needed_bytes, QueueMemory& memory);
  void start_private_segment(SegmentList& list, const Run& run, QueueMemory& memory);
  void append_shared(SegmentList& list, const Run& run, QueueMemory& memory);
  void free_segment(Segment* segment, QueueMemory& memory);

  SegmentList sendable_;
  SegmentList kept_;
  Block* open_block_ = nullptr;  // private, and still being filled
  std::uint64_t memory_bytes_ = 0;
  std::uint32_t written_of_first_frame_ = 0;
  bool paused_ = false;
};

}  // namespace mx::dataplane
