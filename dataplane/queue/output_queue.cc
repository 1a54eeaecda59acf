#include "dataplane/queue/output_queue.h"

#include <algorithm>

namespace mx::dataplane {

Segment* QueueMemory::make_segment(Block* block, bool appendable) {
  Segment* const segment = free_ != nullptr ? std::exchange(free_, free_->next) : &segments_.emplace_back();
  *segment = {nullptr, block, 0, 0, appendable};
  return segment;
}

void QueueMemory::free_segment(Segment* segment) {
  blocks.release(segment->block);
  segment->next = std::exchange(free_, segment);
}

void OutputQueue::grow(std::size_t needed_bytes, QueueMemory& memory) {
  // Chunks grow with the one before, so that a message for each of 10,000 peers takes little and a stream few
  // chunks, and small frames between shared ones waste nothing.
  constexpr std::size_t kMaxChunkBytes = 64 * 1024;
  const std::size_t previous_bytes = tail_ != nullptr && tail_->appendable ? tail_->block->size : 0;
  const std::size_t wanted_bytes = std::min(4 * previous_bytes, kMaxChunkBytes);
  link(memory.make_segment(memory.blocks.allocate(std::max(needed_bytes, wanted_bytes)), true));
}

void OutputQueue::link(Segment* segment) {
  (tail_ != nullptr ? tail_->next : head_) = segment;
  tail_ = segment;
  memory_bytes_ += segment->block->capacity;
}

std::span<iovec> OutputQueue::gather(std::span<iovec> parts, std::size_t max_bytes) const {
  std::size_t count = 0;
  std::size_t total_bytes = 0;
  std::size_t skip_bytes = written_of_first_frame_;
  for (Segment* segment = head_; segment != nullptr && count < parts.size() && total_bytes < max_bytes;
       segment = segment->next) {
    const std::size_t offset = segment->begin + std::exchange(skip_bytes, 0);
    parts[count] = {segment->block->data() + offset, std::min(segment->block->size - offset, max_bytes)};
    total_bytes += parts[count++].iov_len;
  }
  return parts.first(count);
}

void OutputQueue::consume(std::size_t written_bytes, QueueMemory& memory) {
  bytes_ -= written_bytes;
  std::size_t left = written_of_first_frame_ + written_bytes;
  while (head_ != nullptr && left >= head_->block->size - head_->begin) {
    left -= head_->block->size - head_->begin;
    frames_ -= head_->frames;
    memory_bytes_ -= head_->block->capacity;
    memory.free_segment(std::exchange(head_, head_->next));
  }
  if (head_ == nullptr) tail_ = nullptr;
  // Only a write that ends inside a segment needs its frames counted one by one.
  while (left > 0) {
    const std::size_t size = proto::kHeaderBytes + proto::read_header(head_->block->data() + head_->begin).body_bytes;
    if (left < size) break;
    left -= size;
    head_->begin += size;
    --head_->frames;
    --frames_;
  }
  written_of_first_frame_ = left;
}

}  // namespace mx::dataplane
