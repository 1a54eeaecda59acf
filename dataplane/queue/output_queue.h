// The frames that wait to be written to one connection. An empty queue holds no memory. Shard thread.
#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>

#include "dataplane/queue/policy.h"
#include "dataplane/queue/queue_index.h"
#include "dataplane/queue/queue_memory.h"
#include "dataplane/queue/segment_list.h"

namespace mx::dataplane {

class OutputQueue {
 public:
  void append(const Run& run, QueueMemory& memory) {
    SegmentList& list = paused_ && !run.handling.is_urgent ? kept_ : sendable_;
    if (run.is_shared()) return append_shared(list, run, memory);
    if (open_block_ == nullptr || open_block_->spare() < run.bytes.size() ||
        open_block_->queue_segments >= kMostSegmentsOfABlock) {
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

  // Frames that may be replaced or may expire: fresh_backlog.cc. `begun_bytes` is what the transport has not taken and
  // must be offered again. It and a frame that is partly written stay as they are.

  bool is_indexed() const { return index_ != nullptr; }
  // Looks at every segment.
  bool has_fresh() const;
  void start_index(proto::EnvelopeParser& parser) { index_ = std::make_unique<QueueIndex>(QueueIndex{parser}); }
  // For a queue that waits: takes in what was appended since the last call, of which only each key's last remains.
  void index(std::size_t begun_bytes, const Indexing& indexing);
  // In place of append(), while the queue is indexed to its end.
  void append_indexed(const Run& run, const Indexing& indexing);
  bool needs_sweep(Instant now) const {
    return index_ != nullptr && std::max(index_->first_expiry, index_->rests_until) <= now;
  }
  struct Expiry {
    std::size_t unexpired_bytes;  // at the front: so much may be sent now
    bool is_finished;             // or else a call's share was used up
  };
  // Moves what has expired to `expired`: from the front, and from all the rest when that is due.
  Expiry expire(Instant now, std::size_t begun_bytes, OutputQueue& expired, QueueMemory& memory);

  // Drops the oldest segment, calling `lose(run)` with its frames, of which none was fully written. That must settle
  // the run's fan-out.
  template <typename Lose>
  void discard_front(QueueMemory& memory, Lose lose) {
    resume();
    if (index_ != nullptr) drop_index(memory);
    written_of_first_frame_ = 0;
    Segment* const segment = sendable_.pop_front();
    lose(segment->run());
    free_segment(segment, memory);
  }

  bool empty() const { return sendable_.empty() && kept_.empty(); }
  bool has_sendable() const { return !sendable_.empty(); }
  std::uint64_t frames() const { return std::uint64_t{sendable_.frames()} + kept_.frames(); }
  std::uint64_t bytes() const { return sendable_.bytes() + kept_.bytes() - written_of_first_frame_; }

  QueueLoad load() const {
    if (index_ == nullptr) return {frames(), bytes(), memory_bytes_};
    return {frames() - index_->frames, bytes() - std::min(bytes(), index_->bytes), memory_bytes_, index_->frames > 0};
  }
  // Without what a pause keeps back.
  QueueLoad sendable_load() const { return {sendable_.frames(), sendable_.bytes(), sendable_.bytes()}; }

 private:
  static constexpr std::uint16_t kMostSegmentsOfABlock = UINT16_MAX / 2;  // a few are split later

  static bool continues(const Segment* last, const Block* block, std::size_t offset, const Run& run) {
    return last != nullptr && last->block == block && last->end == offset && last->handling == run.handling &&
           last->fan_out == nullptr && run.fan_out == nullptr && last->expires_at == run.expires_at;
  }
  void open_block(std::size_t needed_bytes, QueueMemory& memory);
  void start_private_segment(SegmentList& list, const Run& run, QueueMemory& memory);
  void append_shared(SegmentList& list, const Run& run, QueueMemory& memory);
  void free_segment(Segment* segment, QueueMemory& memory);

  // Where what is not urgent goes. Every replaceable frame is in it.
  SegmentList& backlog() { return paused_ ? kept_ : sendable_; }
  // Null when the index has seen all of the list.
  Segment* first_unindexed(const SegmentList& list) const;
  void fix_front(std::size_t begun_bytes, QueueMemory& memory);
  Segment* split(Segment* segment, std::size_t least_bytes, QueueMemory& memory);
  void note_followers(const Run& run);
  // `frame` has what they all share.
  void take_arrivals(std::span<QueueIndex::Arrival> arrivals, Run& frame, const Indexing& indexing);
  bool overwrite(const QueueIndex::Arrival& arrival, const Run& frame);
  void place(const Run& frame, const Indexing& indexing);
  Segment* make_replaceable(const Run& frame, proto::Envelope& message, const Indexing& indexing);
  void unindex(Segment* segment, QueueMemory& memory);
  void count_replaceable(const Segment& segment, std::string_view key, int sign, QueueMemory& memory);
  void drop_index(QueueMemory& memory);
  void move_out(SegmentList& list, Segment* segment, OutputQueue& to, QueueMemory& memory);

  SegmentList sendable_;
  SegmentList kept_;
  Block* open_block_ = nullptr;        // private, and still being filled
  std::unique_ptr<QueueIndex> index_;  // from when a fresh frame has to wait until the queue is empty
  std::uint64_t memory_bytes_ = 0;
  std::uint32_t written_of_first_frame_ = 0;
  bool paused_ = false;
};

}  // namespace mx::dataplane
