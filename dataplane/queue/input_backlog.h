// Input that arrived while its connection was held, copied out of the transport's buffers. Shard thread.
#pragma once

#include <algorithm>

#include "dataplane/memory/block_pool.h"

namespace mx::dataplane {

// Bounded, since the socket is no longer read: see Reader.
class InputBacklog {
 public:
  void append(std::string_view bytes, BlockPool& pool) {
    if (tail_ == nullptr || tail_->spare() < bytes.size()) {
      Block* const block = pool.allocate(std::max<std::size_t>(bytes.size(), std::min(bytes_, kMaxChunkBytes)));
      (tail_ != nullptr ? tail_->next : head_) = block;
      tail_ = block;
      memory_bytes_ += block->capacity;
    }
    tail_->append(bytes);
    bytes_ += bytes.size();
  }

  std::string_view front() const { return head_->bytes().substr(offset_); }

  Block* front_block() const { return head_; }

  // At most front().size().
  void consume(std::size_t bytes, BlockPool& pool) {
    bytes_ -= bytes;
    offset_ += bytes;
    if (offset_ < head_->size) return;
    offset_ = 0;
    memory_bytes_ -= head_->capacity;
    pool.release(std::exchange(head_, head_->next));
    if (head_ == nullptr) tail_ = nullptr;
  }

  void clear(BlockPool& pool) {
    while (!empty()) consume(front().size(), pool);
  }

  bool empty() const { return head_ == nullptr; }
  std::size_t bytes() const { return bytes_; }

  // What its blocks take, which can be far more than is left to read in them.
  std::size_t memory_bytes() const { return memory_bytes_; }

 private:
  static constexpr std::uint32_t kMaxChunkBytes = 32 * 1024;

  Block* head_ = nullptr;
  Block* tail_ = nullptr;
  std::uint32_t offset_ = 0;
  std::uint32_t bytes_ = 0;
  std::uint32_t memory_bytes_ = 0;
};

}  // namespace mx::dataplane
