// The messages that have been read and that the program has not had yet, as views that stay where they are until they
// are consumed. So a driver may hand them over outside its lock, while another thread reads more.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "client/core/fifo.h"
#include "client/core/input.h"

namespace multiplexer::core {

class Backlog {
 public:
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::uint64_t consumed() const { return consumed_; }
  // These two fall a page at a time.
  std::size_t message_bytes() const { return message_bytes_; }
  std::size_t pinned_bytes() const { return pinned_bytes_ + size_ * sizeof(MessageView); }

  // `make_view` makes the view where it will stay, since copying one just made stalls the processor.
  template <typename MakeView>
  [[gnu::always_inline]] void push(const InputBlockPtr& block, std::size_t bytes, MakeView make_view) {
    if (block.get() != last_block_ || last_->count == kPageViews) [[unlikely]]
      prepare(block);
    new (last_->views + last_->count++) MessageView(make_view());
    last_->message_bytes += bytes;
    message_bytes_ += bytes;
    ++size_;
  }

  // The oldest messages; at least one unless it is empty.
  std::span<const MessageView> front() const {
    if (empty()) return {};
    const Page& page = *pages_.front();
    return {page.views + first_, page.views + page.count};
  }
  // What those point into.
  std::span<const InputBlockPtr> front_blocks() const { return pages_.front()->blocks; }
  const InputBlockPtr& block_of_first() const;
  // At most as many as front() has.
  void consume(std::size_t count);

 private:
  static constexpr std::size_t kPageViews = 1024;
  static constexpr std::size_t kPageBlocks = 16;
  static constexpr std::size_t kSparePages = 4;

  struct Page {
    Page() = default;
    Page(const Page&) = delete;
    Page& operator=(const Page&) = delete;
    ~Page() { std::allocator<MessageView>().deallocate(views, kPageViews); }

    MessageView* views = std::allocator<MessageView>().allocate(kPageViews);
    std::size_t count = 0;
    std::vector<InputBlockPtr> blocks;
    std::size_t message_bytes = 0;
    std::size_t pinned_bytes = 0;
  };

  void prepare(const InputBlockPtr& block);

  Fifo<std::unique_ptr<Page>> pages_;
  std::vector<std::unique_ptr<Page>> spare_;
  Page* last_ = nullptr;
  const InputBlock* last_block_ = nullptr;  // one that the last page holds
  std::size_t first_ = 0;                   // in the first page
  std::size_t size_ = 0;
  std::uint64_t consumed_ = 0;
  std::size_t message_bytes_ = 0;
  std::size_t pinned_bytes_ = 0;
};

}  // namespace multiplexer::core
