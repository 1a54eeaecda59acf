// The block pool, and the buffers that borrow from it. The stack's thread.
#include "dataplane/tcp/stream_buffer.h"

#include <algorithm>
#include <cstring>

namespace mx::tcp {
namespace {

// What the pool keeps of a burst's memory: 8 MiB.
constexpr std::size_t kMaxSpareBlocks = 1024;
// What a buffer gets even from an exhausted pool, so that stalled connections cannot stop the others.
constexpr std::size_t kGuaranteedBlocks = 2;

}  // namespace

std::unique_ptr<Block> BlockPool::take() {
  ++lent_;
  if (spare_.empty()) {
    return std::make_unique_for_overwrite<Block>();
  }
  std::unique_ptr<Block> block = std::move(spare_.back());
  spare_.pop_back();
  return block;
}

void BlockPool::give_back(std::unique_ptr<Block> block) {
  --lent_;
  if (spare_.size() < kMaxSpareBlocks) {
    spare_.push_back(std::move(block));
  }
}

std::int64_t StreamBuffer::write(Position at, std::string_view bytes) {
  const Position start = at;
  while (!bytes.empty()) {
    const auto index = static_cast<std::size_t>(at / kBlockBytes - first_block_);
    if (index >= blocks_.size()) {
      blocks_.resize(index + 1);
    }
    if (!blocks_[index]) {
      if (held_ >= kGuaranteedBlocks && pool_.exhausted()) {
        break;
      }
      blocks_[index] = pool_.take();
      ++held_;
    }
    const std::size_t count = std::min(bytes.size(), static_cast<std::size_t>(kBlockBytes - at % kBlockBytes));
    // Not memcpy: knowing that a copy is at most a block long, GCC would inline it as a slow `rep movsq`.
    std::memmove(blocks_[index]->bytes.data() + at % kBlockBytes, bytes.data(), count);
    bytes.remove_prefix(count);
    at += static_cast<std::int64_t>(count);
  }
  return at - start;
}

std::string_view StreamBuffer::piece(Range range) const {
  const Block& block = *blocks_[static_cast<std::size_t>(range.start / kBlockBytes - first_block_)];
  const std::int64_t offset = range.start % kBlockBytes;
  return {block.bytes.data() + offset, static_cast<std::size_t>(std::min(range.size(), kBlockBytes - offset))};
}

void StreamBuffer::release_before(Position position) {
  const std::int64_t passed = position / kBlockBytes - first_block_;
  if (passed <= 0) {
    return;
  }
  const auto end = blocks_.begin() + std::min(passed, std::ssize(blocks_));
  std::for_each(blocks_.begin(), end, [this](auto& block) { release(block); });
  blocks_.erase(blocks_.begin(), end);
  first_block_ += passed;
}

void StreamBuffer::clear() {
  for (auto& block : blocks_) {
    release(block);
  }
  blocks_.clear();
}

void StreamBuffer::release(std::unique_ptr<Block>& block) {
  if (block) {
    pool_.give_back(std::move(block));
    --held_;
  }
}

}  // namespace mx::tcp
