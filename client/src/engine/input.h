// The bytes read from one connection. Received messages are views into its blocks, and keep them alive. Only the
// thread that runs the engine's turns touches these.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>

#include "client/src/engine/local_ptr.h"
#include "client/src/engine/stream.h"
#include "multiplexer/connection.h"

namespace multiplexer::detail {

struct InputBlock {
  InputBlock(std::size_t size, ConnectionWrapper source)
      : bytes(new char[size]), capacity(size), connection(std::move(source)) {}

  std::unique_ptr<char[]> bytes;
  std::size_t capacity;
  ConnectionWrapper connection;
};

using InputBlockPtr = LocalPtr<InputBlock>;

class InputBuffer {
 public:
  const InputBlockPtr& block() const { return block_; }
  std::string_view unread() const { return {block_->bytes.get() + begin_, end_ - begin_}; }
  void commit(std::size_t bytes) { end_ += bytes; }
  void consume(std::size_t bytes) { begin_ += bytes; }

  // Room for the next read, such that a frame of `frame_bytes`, of which the unread bytes are the start, will be whole.
  std::span<char> room(std::size_t frame_bytes, const ConnectionWrapper& connection) {
    const std::size_t kept = end_ - begin_;
    const std::size_t needed = std::max(frame_bytes, kept) + Stream::kLeastReadBytes;
    const bool unshared = block_.unique();
    const bool fits = block_ && needed <= block_->capacity - begin_;
    if (!fits || (unshared && kept <= kCheapMoveBytes)) {
      const std::size_t capacity = std::max(needed, kBlockBytes);
      InputBlockPtr next = block_;
      if (!unshared || next->capacity < capacity || next->capacity > std::max(capacity, kKeptBlockBytes)) {
        next = InputBlockPtr::make(capacity, connection);
      }
      if (kept != 0) std::memmove(next->bytes.get(), unread().data(), kept);
      block_ = std::move(next);
      begin_ = 0;
      end_ = kept;
    }
    return {block_->bytes.get() + end_, block_->capacity - end_};
  }

 private:
  static constexpr std::size_t kBlockBytes = 256 * 1024;
  static constexpr std::size_t kKeptBlockBytes = 4 * 1024 * 1024;
  static constexpr std::size_t kCheapMoveBytes = 4096;

  InputBlockPtr block_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace multiplexer::detail
