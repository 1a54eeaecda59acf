// The page pool, and the buffers that borrow from it. The stack's thread.
#include "dataplane/tcp/stream_buffer.h"

#include <algorithm>
#include <cstring>

#include "proto/invariant.h"

namespace mx::tcp {
namespace {

// What the pool keeps of a burst's memory: 2 MiB.
constexpr std::size_t kMaxSparePages = 256;
// What a buffer gets even from an exhausted pool, so that stalled connections cannot stop the others.
constexpr std::size_t kGuaranteedPages = 2;

}  // namespace

std::unique_ptr<Page> PagePool::take() {
  ++lent_;
  if (spare_.empty()) {
    return std::make_unique_for_overwrite<Page>();
  }
  std::unique_ptr<Page> page = std::move(spare_.back());
  spare_.pop_back();
  return page;
}

void PagePool::give_back(std::unique_ptr<Page> page) {
  MX_INVARIANT(lent_ > 0);
  --lent_;
  if (spare_.size() < kMaxSparePages) {
    spare_.push_back(std::move(page));
  }
}

std::int64_t StreamBuffer::write(Position at, std::string_view bytes) {
  const Position start = at;
  while (!bytes.empty()) {
    const auto index = static_cast<std::size_t>(at / kPageBytes - first_page_);
    if (index >= pages_.size()) {
      pages_.resize(index + 1);
    }
    if (!pages_[index]) {
      if (held_ >= kGuaranteedPages && pool_.exhausted()) {
        break;
      }
      pages_[index] = pool_.take();
      ++held_;
    }
    const std::size_t count = std::min(bytes.size(), static_cast<std::size_t>(kPageBytes - at % kPageBytes));
    // Not memcpy: knowing that a copy is at most a page long, GCC would inline it as a slow `rep movsq`.
    std::memmove(pages_[index]->bytes.data() + at % kPageBytes, bytes.data(), count);
    bytes.remove_prefix(count);
    at += static_cast<std::int64_t>(count);
  }
  return at - start;
}

std::string_view StreamBuffer::piece(Range range) const {
  const Page& page = *pages_[static_cast<std::size_t>(range.start / kPageBytes - first_page_)];
  const std::int64_t offset = range.start % kPageBytes;
  return {page.bytes.data() + offset, static_cast<std::size_t>(std::min(range.size(), kPageBytes - offset))};
}

void StreamBuffer::release_before(Position position) {
  const std::int64_t passed = position / kPageBytes - first_page_;
  if (passed <= 0) {
    return;
  }
  const auto end = pages_.begin() + std::min(passed, std::ssize(pages_));
  std::for_each(pages_.begin(), end, [this](auto& page) { release(page); });
  pages_.erase(pages_.begin(), end);
  first_page_ += passed;
}

void StreamBuffer::clear() {
  for (auto& page : pages_) {
    release(page);
  }
  pages_.clear();
}

void StreamBuffer::release(std::unique_ptr<Page>& page) {
  if (page) {
    pool_.give_back(std::move(page));
    --held_;
  }
}

}  // namespace mx::tcp
