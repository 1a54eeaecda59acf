// The memory that frames live in: reference-counted blocks, kept by size for the shard that allocated them.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <string_view>

#include "dataplane/mpsc_queue.h"
#include "proto/invariant.h"

namespace mx::dataplane {

class BlockPool;

// The bytes follow it.
struct Block {
  BlockPool* home;
  Block* next;  // for whichever one list holds it
  std::atomic<std::uint32_t> references;
  std::uint32_t capacity;
  std::uint32_t size;
  std::uint16_t size_class;
  std::uint16_t queue_segments;  // for an output queue that has the block to itself

  char* data() { return reinterpret_cast<char*>(this + 1); }
  char* end() { return data() + size; }
  std::string_view bytes() { return {data(), size}; }
  std::size_t spare() const { return capacity - size; }
  void append(std::string_view more) {
    MX_INVARIANT(more.size() <= spare());
    size += more.copy(end(), more.size());
  }

  bool contains(const char* byte) {
    return !std::less()(byte, static_cast<const char*>(data())) &&
           std::less()(byte, static_cast<const char*>(data() + capacity));
  }
  bool is_shared() const { return references.load(std::memory_order_acquire) != 1; }

  Block* share() {
    references.fetch_add(1, std::memory_order_relaxed);
    return this;
  }
};

// One shard's. Call it on that shard's thread, whichever pool a block came from.
class BlockPool {
 public:
  BlockPool() = default;
  BlockPool(const BlockPool&) = delete;
  ~BlockPool();

  // Empty, with one reference and room for `bytes` or more.
  Block* allocate(std::size_t bytes);
  Block* copy_of(std::string_view bytes);
  void release(Block* block);

  // Takes back the blocks that other shards have released.
  void reclaim();
  // Gives the heap what has lain unused since the last call.
  void trim();
  // What it has given the heap since the last call.
  std::size_t take_freed_bytes() { return std::exchange(freed_bytes_, 0); }

  // Allocated here less freed here: one pool's figure can be negative, and the sum over all is what is in use.
  std::int64_t balance_bytes() const { return balance_bytes_; }
  // Adds memory that is no block to the balance, or takes it off.
  void charge(std::int64_t bytes) { balance_bytes_ += bytes; }

 private:
  static constexpr std::uint32_t kClasses = 15;  // 256 B to 4 MiB; larger blocks are not kept
  static constexpr std::size_t kMaxKeptBytes = 16 << 20;

  void keep(Block* block);
  void free(Block* block);
  void free_class(std::uint32_t size_class);

  std::array<Block*, kClasses> kept_{};
  std::size_t kept_bytes_ = 0;
  std::size_t freed_bytes_ = 0;
  std::uint32_t classes_used_ = 0;  // a bit for each
  std::int64_t balance_bytes_ = 0;

  MpscList<Block> returned_;  // written by other shards
};

}  // namespace mx::dataplane
