// The frames' blocks, and the deadlines of waiting messages.
#include "client/core/output.h"

#include <algorithm>

#include "proto/frame.h"

namespace multiplexer::core {

OutputBlockPtr OutputBlocks::take(std::size_t least_bytes) {
  if (least_bytes > kBlockBytes) return OutputBlockPtr::make(least_bytes, allocated_bytes_);
  const auto unused = std::find_if(kept_.begin(), kept_.end(), [](const auto& block) { return block.unique(); });
  if (unused != kept_.end()) return *unused;
  OutputBlockPtr block = OutputBlockPtr::make(kBlockBytes, allocated_bytes_);
  if (kept_.size() < kKeptBlocks) kept_.push_back(block);
  return block;
}

Run Run::take_whole_frames(std::size_t bytes) {
  Run taken{.block = block, .begin = begin, .frames = 0, .origin = origin};
  for (; frames > 1; --frames, ++taken.frames) {
    const std::size_t frame_bytes = mx::proto::kHeaderBytes + mx::proto::read_header(begin).body_bytes;
    if (frame_bytes > bytes) break;
    bytes -= frame_bytes;
    begin += frame_bytes;
  }
  taken.end = begin;
  return taken;
}

void FrameArena::start_block(std::size_t bytes) {
  block_ = {};  // first, so that it can be the one that comes back
  next_ = end_ = nullptr;
  block_ = blocks_.take(bytes);
  next_ = block_->bytes.get();
  end_ = next_ + block_->capacity;
}

Run FrameArena::take(std::size_t bytes) {
  Run run{.block = block_, .begin = next_, .end = next_ + bytes};
  next_ += bytes;
  if (next_ == end_) {  // a large frame's block goes with it
    block_ = {};
    next_ = end_ = nullptr;
  }
  return run;
}

void WaitingQueue::push(Run&& run) {
  check_at_ = runs_.empty() ? run.deadline : std::min(check_at_, run.deadline);
  frames_ += run.frames;
  runs_.push(std::move(run));
}

Time WaitingQueue::expire(Time now, Time progress_at, Fifo<Run>& expired) {
  if (runs_.empty()) return kNever;
  if (now < check_at_) return check_at_;
  Time earliest = kNever;
  for (std::size_t left = runs_.size(); left > 0; --left) {
    Run run = take();
    const Time deadline = run.deadline_given(progress_at);
    if (deadline <= now) {
      expired.push(std::move(run));
    } else {
      earliest = std::min(earliest, deadline);
      push(std::move(run));
    }
  }
  // A pass costs time for each run, so a long queue is passed over seldom enough to keep that a small share.
  return check_at_ = std::max(earliest, now + std::chrono::microseconds(runs_.size()));
}

}  // namespace multiplexer::core
