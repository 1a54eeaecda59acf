#include "dataplane/queue/output_queue.h"

#include <algorithm>

#include "proto/invariant.h"

namespace mx::dataplane {

// Blocks grow with the one before, so that a message for each of 10,000 peers takes little and a stream few blocks.
void OutputQueue::open_block(std::size_t needed_bytes, QueueMemory& memory) {
  constexpr std::size_t kMaxBlockBytes = 64 * 1024;
  const std::size_t previous_bytes = open_block_ != nullptr ? open_block_->size : 0;
  open_block_ = memory.blocks.allocate(std::max(needed_bytes, std::min(4 * previous_bytes, kMaxBlockBytes)));
  memory_bytes_ += open_block_->capacity;
}

void OutputQueue::start_private_segment(SegmentList& list, const Run& run, QueueMemory& memory) {
  ++open_block_->queue_segments;
  auto* const segment = memory.make<Segment>(open_block_, open_block_->size, open_block_->size, run.handling, true);
  segment->fan_out = run.fan_out;
  segment->expires_at = run.expires_at;
  memory_bytes_ += QueueMemory::kNodeBytes;
  list.push_back(segment);
}

void OutputQueue::append_shared(SegmentList& list, const Run& run, QueueMemory& memory) {
  const auto offset = static_cast<std::uint32_t>(run.bytes.data() - run.block->data());
  if (!continues(list.back(), run.block, offset, run)) {
    auto* const segment = memory.make<Segment>(run.block->share(), offset, offset, run.handling, false);
    segment->fan_out = run.fan_out;
    segment->expires_at = run.expires_at;
    memory_bytes_ += QueueMemory::kNodeBytes;
    list.push_back(segment);
  }
  list.back()->charged_bytes += run.bytes.size();
  memory_bytes_ += run.bytes.size();
  list.extend_back(run.bytes.size(), run.frames);
}

void OutputQueue::free_segment(Segment* segment, QueueMemory& memory) {
  Block* const block = segment->block;
  memory_bytes_ -= QueueMemory::kNodeBytes + segment->charged_bytes;
  if (!segment->is_private) {
    memory.blocks.release(block);
  } else if (--block->queue_segments == 0) {
    memory_bytes_ -= block->capacity;
    if (block == open_block_) open_block_ = nullptr;
    memory.blocks.release(block);
  }
  memory.free(segment);
}

std::size_t OutputQueue::gather(std::span<iovec> parts, std::span<Block*> blocks, std::size_t max_bytes) const {
  std::size_t count = 0;
  std::size_t skip_bytes = written_of_first_frame_;
  const char* previous_end = nullptr;
  for (const Segment* segment = sendable_.front(); segment != nullptr && max_bytes > 0; segment = segment->next) {
    const std::string_view bytes = segment->bytes().substr(std::exchange(skip_bytes, 0), max_bytes);
    if (std::exchange(previous_end, bytes.end()) != bytes.data()) {
      if (count == parts.size()) break;
      blocks[count] = segment->block;
      parts[count++] = {const_cast<char*>(bytes.data()), 0};
    }
    parts[count - 1].iov_len += bytes.size();
    max_bytes -= bytes.size();
  }
  return count;
}

void OutputQueue::consume(std::size_t written_bytes, QueueMemory& memory) {
  std::size_t left = written_of_first_frame_ + written_bytes;
  MX_INVARIANT(left <= sendable_.bytes());
  while (!sendable_.empty() && left >= sendable_.front()->bytes().size()) {
    Segment* const segment = sendable_.pop_front();
    left -= segment->bytes().size();
    memory.settle_quietly(segment->fan_out);
    if (segment->is_replaceable()) unindex(segment, memory);
    free_segment(segment, memory);
  }
  // Only a write that ends inside a segment needs its frames counted one by one.
  while (left > 0) {
    const std::size_t size = proto::kHeaderBytes + proto::read_header(sendable_.front()->bytes().data()).body_bytes;
    if (left < size) break;
    left -= size;
    sendable_.pop_frames(sendable_.front(), size, 1);
  }
  written_of_first_frame_ = left;
  if (index_ != nullptr && empty()) drop_index(memory);
  MX_INVARIANT(!empty() || memory_bytes_ == 0);
}

// Segments that lie side by side stay so, or the next send could offer less than the transport has already seen.
void OutputQueue::unpin(QueueMemory& memory) {
  for (const SegmentList* const list : {&sendable_, &kept_}) {
    for (Segment* first = first_unindexed(*list); first != nullptr;) {
      Segment* last = first;
      while (last->next != nullptr && last->next->bytes().begin() == last->bytes().end()) last = last->next;
      Segment* const after = last->next;
      const std::string_view bytes(first->bytes().begin(), last->bytes().end());
      if (!first->is_private && pins_too_much(bytes.size(), *first->block)) {
        Block* const copy = memory.blocks.copy_of(bytes);
        const std::uint32_t offset = first->begin;
        for (Segment* segment = first; segment != after; segment = segment->next) {
          memory.blocks.release(std::exchange(segment->block, copy->share()));
          segment->begin -= offset;
          segment->end -= offset;
        }
        memory.blocks.release(copy);
      }
      first = after;
    }
  }
}

void OutputQueue::pause(std::size_t offered_bytes) {
  if (std::exchange(paused_, true)) return;
  SegmentList rest = std::exchange(sendable_, {});
  while (!rest.empty() && sendable_.bytes() < written_of_first_frame_ + offered_bytes)
    sendable_.push_back(rest.pop_front());
  while (rest.has_urgent()) {
    Segment* const segment = rest.pop_front();
    (segment->handling.is_urgent ? sendable_ : kept_).push_back(segment);
  }
  kept_.take_all(rest);
}

void OutputQueue::resume() {
  paused_ = false;
  sendable_.take_all(kept_);
}

}  // namespace mx::dataplane
