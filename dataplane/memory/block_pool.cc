#include "dataplane/memory/block_pool.h"

#include <sanitizer/asan_interface.h>

#include <bit>
#include <new>

namespace mx::dataplane {
namespace {

// Payloads are often powers of two, and their envelope must not push them into the next class.
constexpr std::size_t kEnvelopeSlackBytes = 224;
constexpr std::size_t kSmallestBlockBytes = 256;

constexpr std::size_t class_capacity(std::uint32_t size_class) {
  return (kSmallestBlockBytes << size_class) + kEnvelopeSlackBytes;
}

}  // namespace

BlockPool::~BlockPool() {
  reclaim();
  for (std::uint32_t size_class = 0; size_class < kClasses; ++size_class) free_class(size_class);
}

Block* BlockPool::allocate(std::size_t bytes) {
  const std::uint32_t size_class =
      bytes <= class_capacity(0) ? 0 : std::bit_width((bytes - kEnvelopeSlackBytes - 1) / kSmallestBlockBytes);
  const std::size_t capacity = size_class < kClasses ? class_capacity(size_class) : bytes;
  void* memory = nullptr;
  if (size_class < kClasses) {
    classes_used_ |= 1U << size_class;
    if (kept_[size_class] == nullptr) reclaim();
    if (Block* const block = kept_[size_class]) {
      kept_[size_class] = block->next;
      kept_bytes_ -= capacity;
      ASAN_UNPOISON_MEMORY_REGION(block->data(), capacity);
      memory = block;
    }
  }
  if (memory == nullptr) memory = ::operator new(sizeof(Block) + capacity);
  balance_bytes_ += static_cast<std::int64_t>(capacity);
  return new (memory)
      Block{this, nullptr, {1}, static_cast<std::uint32_t>(capacity), 0, static_cast<std::uint16_t>(size_class), 0};
}

Block* BlockPool::copy_of(std::string_view bytes) {
  Block* const block = allocate(bytes.size());
  block->append(bytes);
  return block;
}

void BlockPool::release(Block* block) {
  // The only holder needs no locked instruction: nobody else can add a reference.
  const std::uint32_t references = block->is_shared() ? block->references.fetch_sub(1, std::memory_order_acq_rel) : 1;
  MX_INVARIANT(references > 0);
  if (references > 1) return;
  block->references.store(0, std::memory_order_relaxed);
  balance_bytes_ -= block->capacity;
  if (block->home == this || block->size_class >= kClasses) {
    keep(block);
  } else {
    block->home->returned_.push(block);
  }
}

void BlockPool::keep(Block* block) {
  if (block->size_class >= kClasses || kept_bytes_ + block->capacity > kMaxKeptBytes) return free(block);
  kept_bytes_ += block->capacity;
  block->next = std::exchange(kept_[block->size_class], block);
  ASAN_POISON_MEMORY_REGION(block->data(), block->capacity);
}

void BlockPool::free(Block* block) {
  freed_bytes_ += block->capacity;
  ::operator delete(block);
}

void BlockPool::reclaim() {
  for (Block* block = returned_.take_all(); block != nullptr;) keep(std::exchange(block, block->next));
}

void BlockPool::trim() {
  reclaim();
  for (std::uint32_t size_class = 0; size_class < kClasses; ++size_class) {
    if ((classes_used_ >> size_class & 1) == 0) free_class(size_class);
  }
  classes_used_ = 0;
}

void BlockPool::free_class(std::uint32_t size_class) {
  while (Block* const block = kept_[size_class]) {
    kept_[size_class] = block->next;
    kept_bytes_ -= block->capacity;
    free(block);
  }
}

}  // namespace mx::dataplane
