// Holds stretches of a byte stream in blocks from a pool that all connections share. The stack's thread.
#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include "dataplane/tcp/types.h"

namespace mx::tcp {

inline constexpr std::int64_t kBlockBytes = 8192;

struct alignas(64) Block {
  std::array<char, kBlockBytes> bytes;
};

class BlockPool {
 public:
  explicit BlockPool(std::size_t limit_bytes) : limit_(limit_bytes / kBlockBytes) {}

  bool exhausted() const { return lent_ >= limit_; }
  std::size_t lent_bytes() const { return lent_ * kBlockBytes; }
  std::unique_ptr<Block> take();
  void give_back(std::unique_ptr<Block> block);

 private:
  std::size_t limit_;
  std::size_t lent_ = 0;
  std::vector<std::unique_ptr<Block>> spare_;
};

// Bytes by position, with gaps allowed. Its user knows which positions hold bytes, and bounds their span.
class StreamBuffer {
 public:
  explicit StreamBuffer(BlockPool& pool) : pool_(pool) {}
  StreamBuffer(const StreamBuffer&) = delete;
  StreamBuffer& operator=(const StreamBuffer&) = delete;
  ~StreamBuffer() { clear(); }

  // Returns how many bytes it stored: fewer than all when the pool is exhausted.
  std::int64_t write(Position at, std::string_view bytes);
  // The first contiguous piece of a range that was written.
  std::string_view piece(Range range) const;
  // Positions before this one will be neither read nor written again.
  void release_before(Position position);
  void clear();

 private:
  void release(std::unique_ptr<Block>& block);

  BlockPool& pool_;
  // The number of the block that `blocks_[0]` stands for.
  std::int64_t first_block_ = 0;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::size_t held_ = 0;
};

}  // namespace mx::tcp
