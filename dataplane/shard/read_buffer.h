// The block that a shard's input is read into. Long runs are sent from where they lie in it. Shard thread.
#pragma once

#include <span>
#include <string_view>

#include "dataplane/memory/block_pool.h"

namespace mx::dataplane {

// The block in use is part of the shard's fixed cost. One that queues still refer to is left to them, and then counts.
class ReadBuffer {
 public:
  explicit ReadBuffer(BlockPool& pool) : pool_(pool) {}
  ReadBuffer(const ReadBuffer&) = delete;
  ~ReadBuffer() { let_go(); }

  std::span<char> space() {
    if (block_ != nullptr && !block_->is_shared()) block_->size = 0;
    if (block_ == nullptr || block_->spare() < kLeastReadBytes) {
      let_go();
      block_ = pool_.allocate(kReadBytes);
      pool_.charge(-std::int64_t{block_->capacity});
    }
    return {block_->end(), block_->spare()};
  }

  // Returns the block if the bytes were read into space().
  Block* take(std::string_view bytes) {
    if (block_ == nullptr || bytes.data() != block_->end()) return nullptr;
    block_->size += bytes.size();
    return block_;
  }

 private:
  // A frame that a read cuts in two is copied, so reads are large. This much still fits the L2 cache.
  static constexpr std::size_t kReadBytes = 512 * 1024;
  static constexpr std::size_t kLeastReadBytes = kReadBytes / 2;

  void let_go() {
    if (block_ == nullptr) return;
    pool_.charge(block_->capacity);
    pool_.release(block_);
  }

  BlockPool& pool_;
  Block* block_ = nullptr;
};

}  // namespace mx::dataplane
