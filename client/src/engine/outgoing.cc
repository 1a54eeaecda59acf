// The frames' blocks, and the deadlines of waiting messages. Under the engine's lock.
#include "client/src/engine/outgoing.h"

#include <algorithm>

namespace multiplexer::detail {

char* FrameArena::allocate_alone(std::size_t bytes, Frame& frame) {
  frame.block = FrameBlock::make(new char[bytes]);
  frame.bytes = {frame.block->get(), bytes};
  return frame.block->get();
}

void FrameArena::start_block() {
  used_ = 0;
  if (current_.unique()) return;
  const auto unused = std::find_if(kept_.begin(), kept_.end(), [](const FrameBlock& block) { return block.unique(); });
  if (unused != kept_.end()) return current_.swap(*unused);
  if (current_ && kept_.size() < kKeptBlocks) kept_.push_back(current_);
  current_ = FrameBlock::make(new char[kBlockBytes]);
}

void WaitingQueue::push(Outgoing&& outgoing) {
  if (items_.empty()) {
    earliest_ = latest_ = outgoing.deadline;
    by_deadline_ = true;
  }
  by_deadline_ = by_deadline_ && outgoing.deadline >= latest_;
  earliest_ = std::min(earliest_, outgoing.deadline);
  latest_ = outgoing.deadline;
  items_.push(std::move(outgoing));
}

Time WaitingQueue::expire(Time now, Fifo<Outgoing>& expired) {
  if (by_deadline_) {
    while (!items_.empty() && items_.front().deadline <= now) expired.push(items_.take());
    return items_.empty() ? kNever : items_.front().deadline;
  }
  if (earliest_ <= now) {
    for (Fifo<Outgoing> all = std::move(items_); !all.empty(); all.pop()) {
      if (all.front().deadline <= now) {
        expired.push(std::move(all.front()));
      } else {
        push(std::move(all.front()));
      }
    }
  }
  // A pass costs time for each message, so a long queue is passed over seldom enough to keep that a small share.
  const Time rested = now + std::chrono::microseconds(items_.size());
  return items_.empty() ? kNever : std::max(earliest_, rested);
}

}  // namespace multiplexer::detail
