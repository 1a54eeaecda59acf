// The frames that wait to be written to one connection. An empty queue holds no memory. Shard thread.
#pragma once

#include <sys/uio.h>

#include <deque>
#include <span>

#include "dataplane/queue/run.h"

namespace mx::dataplane {

// Whole frames in one block.
struct Segment {
  Segment* next;
  Block* block;
  std::uint32_t begin;  // of the first frame that is not fully written
  std::uint32_t frames;
  bool appendable;  // the block is this queue's alone
};

// What the queues of one shard take their memory from.
class QueueMemory {
 public:
  explicit QueueMemory(BlockPool& blocks) : blocks(blocks) {}

  Segment* make_segment(Block* block, bool appendable);
  void free_segment(Segment* segment);

  BlockPool& blocks;

 private:
  std::deque<Segment> segments_;
  Segment* free_ = nullptr;
};

class OutputQueue {
 public:
  void append(const Run& run, QueueMemory& memory) {
    if (run.is_shared()) {
      link(memory.make_segment(run.block->share(), false));
    } else {
      if (tail_ == nullptr || !tail_->appendable || tail_->block->spare() < run.bytes.size()) {
        grow(run.bytes.size(), memory);
      }
      tail_->block->append(run.bytes);
    }
    tail_->frames += run.frames;
    frames_ += run.frames;
    bytes_ += run.bytes.size();
  }

  // Points `parts` at the front of the queue, stopping once `max_bytes` is passed. Returns those that it filled.
  std::span<iovec> gather(std::span<iovec> parts, std::size_t max_bytes) const;
  void consume(std::size_t written_bytes, QueueMemory& memory);

  // Empties the queue, calling `visit(bytes)` with the whole frames that were not fully written.
  template <typename Visit>
  void discard(QueueMemory& memory, Visit visit) {
    while (head_ != nullptr) {
      visit(head_->block->bytes().substr(head_->begin));
      memory.free_segment(std::exchange(head_, head_->next));
    }
    *this = {};
  }

  bool empty() const { return head_ == nullptr; }
  std::uint64_t frames() const { return frames_; }
  std::uint64_t bytes() const { return bytes_; }
  // What its blocks take, shared ones in full.
  std::uint64_t memory_bytes() const { return memory_bytes_; }

 private:
  void grow(std::size_t needed_bytes, QueueMemory& memory);
  void link(Segment* segment);

  Segment* head_ = nullptr;
  Segment* tail_ = nullptr;
  std::uint64_t frames_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t memory_bytes_ = 0;
  std::size_t written_of_first_frame_ = 0;
};

}  // namespace mx::dataplane
