// Holds stretches of a byte stream in pages from a pool that all connections share. The stack's thread.
#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include "dataplane/tcp/types.h"

namespace mx::tcp {

inline constexpr std::int64_t kPageBytes = 8192;

struct alignas(64) Page {
  std::array<char, kPageBytes> bytes;
};

class PagePool {
 public:
  explicit PagePool(std::size_t limit_bytes) : limit_(limit_bytes / kPageBytes) {}

  bool exhausted() const { return lent_ >= limit_; }
  bool half_exhausted() const { return 2 * lent_ >= limit_; }
  std::size_t lent_bytes() const { return lent_ * kPageBytes; }
  std::unique_ptr<Page> take();
  void give_back(std::unique_ptr<Page> page);

 private:
  std::size_t limit_;
  std::size_t lent_ = 0;
  std::vector<std::unique_ptr<Page>> spare_;
};

// Bytes by position, with gaps allowed. Its user knows which positions hold bytes, and bounds their span.
class StreamBuffer {
 public:
  explicit StreamBuffer(PagePool& pool) : pool_(pool) {}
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

  std::size_t page_bytes() const { return held_ * kPageBytes; }

 private:
  void release(std::unique_ptr<Page>& page);

  PagePool& pool_;
  // The number of the page that `pages_[0]` stands for.
  std::int64_t first_page_ = 0;
  std::vector<std::unique_ptr<Page>> pages_;
  std::size_t held_ = 0;
};

}  // namespace mx::tcp
