// The bytes read from one connection. Received messages are views into its blocks, which any thread may keep alive.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>

#include "client/core/handles.h"
#include "client/core/link.h"

namespace multiplexer::core {

struct InputBlock {
  InputBlock(std::size_t size, ConnectionWrapper source)
      : bytes(new char[size]), capacity(size), connection(std::move(source)) {}

  std::unique_ptr<char[]> bytes;
  std::size_t capacity;
  ConnectionWrapper connection;
  bool counted = false;  // among what the backlog pins
  // The views of it that the program has retained, and where its bytes count while there are any.
  std::atomic<std::size_t> retained_views = 0;
  std::shared_ptr<std::atomic<std::size_t>> retained_bytes;
};

using InputBlockPtr = std::shared_ptr<InputBlock>;

class InputBuffer {
 public:
  const InputBlockPtr& block() const { return block_; }
  std::string_view unread() const { return {block_->bytes.get() + begin_, end_ - begin_}; }
  void commit(std::size_t bytes) { end_ += bytes; }
  void consume(std::size_t bytes) { begin_ += bytes; }

  // Room for the next read, such that a frame of `frame_bytes`, of which the unread bytes are the start, will be whole.
  std::span<char> room(std::size_t frame_bytes, const ConnectionWrapper& connection) {
    const std::size_t kept = end_ - begin_;
    const std::size_t needed = std::max(frame_bytes, kept) + Link::kLeastReadBytes;
    const bool fits = block_ != nullptr && needed <= block_->capacity - begin_;
    if (!fits || (kept <= kCheapMoveBytes && has_one_owner(block_))) {
      InputBlockPtr next = free_block(std::max(needed, kBlockBytes), connection);
      if (kept != 0) std::memmove(next->bytes.get(), unread().data(), kept);
      if (next != block_) spares_[next_spare_++ % spares_.size()] = std::exchange(block_, std::move(next));
      block_->counted = false;
      begin_ = 0;
      end_ = kept;
    }
    return {block_->bytes.get() + end_, block_->capacity - end_};
  }

 private:
  static constexpr std::size_t kBlockBytes = 256 * 1024;
  static constexpr std::size_t kKeptBlockBytes = 4 * 1024 * 1024;
  static constexpr std::size_t kCheapMoveBytes = 4096;

  InputBlockPtr free_block(std::size_t capacity, const ConnectionWrapper& connection) {
    const auto suits = [&](const InputBlockPtr& block) {
      return has_one_owner(block) && block->capacity >= capacity &&
             block->capacity <= std::max(capacity, kKeptBlockBytes);
    };
    for (InputBlockPtr& spare : spares_) {
      if (spare != nullptr && spare->capacity > kKeptBlockBytes) spare.reset();
    }
    if (suits(block_)) return block_;
    for (InputBlockPtr& spare : spares_) {
      if (suits(spare)) return std::move(spare);
    }
    return std::make_shared<InputBlock>(capacity, connection);
  }

  InputBlockPtr block_;
  std::array<InputBlockPtr, 3> spares_;
  std::size_t next_spare_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace multiplexer::core
