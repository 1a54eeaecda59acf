// The messages that have been read and that the program has not had yet, as views that stay where they are until they
// are consumed. So a driver may hand them over outside its lock, while another thread reads more.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "client/core/fifo.h"
#include "client/core/input.h"

namespace multiplexer::core {

class Backlog {
 public:
  std::size_t size() const { return size_ - struck_; }
  bool empty() const { return size_ == 0; }
  // Those that were struck out count as consumed once all before them are.
  std::uint64_t consumed() const { return consumed_; }
  std::uint64_t handed_over() const { return consumed_ - passed_over_; }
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
    const std::span<const MessageView> views(page.views + first_, page.views + page.count);
    return most_lent_ == 0 ? views : lend(views);
  }
  // What those point into.
  std::span<const InputBlockPtr> front_blocks() const { return pages_.front()->blocks; }
  const InputBlockPtr& block_of_first() const;
  // At most as many as front() has.
  void consume(std::size_t count);

  // Striking messages out. A message's position is the count of those that arrived before it.

  // From now on front() gives no more than this, and what it has given stays.
  void lend_at_most(std::size_t count);
  // The first position that may be struck out.
  std::uint64_t lent_until() const { return std::max(lent_until_, consumed_ + 1); }
  void strike_out(MessageView& view) {
    view.id = 0;
    ++struck_;
  }
  // Calls `function(view, position)`, up to the last.
  template <typename Function>
  void for_each_from(std::uint64_t position, Function function) {
    std::uint64_t start = consumed_ - first_;
    for (std::size_t page = 0; page < pages_.size(); start += pages_[page++]->count) {
      for (position = std::max(position, consumed_); position < start + pages_[page]->count; ++position) {
        if (MessageView& view = pages_[page]->views[position - start]; view.id != 0) function(view, position);
      }
    }
  }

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
  std::span<const MessageView> lend(std::span<const MessageView> views) const;
  void pop(std::size_t count);

  Fifo<std::unique_ptr<Page>> pages_;
  std::vector<std::unique_ptr<Page>> spare_;
  Page* last_ = nullptr;
  const InputBlock* last_block_ = nullptr;  // one that the last page holds
  std::size_t first_ = 0;                   // in the first page
  std::size_t size_ = 0;
  std::uint64_t consumed_ = 0;
  std::size_t message_bytes_ = 0;
  std::size_t pinned_bytes_ = 0;
  std::size_t struck_ = 0;  // of size_; never the first
  std::uint64_t passed_over_ = 0;
  std::size_t most_lent_ = 0;
  mutable std::uint64_t lent_until_ = 0;
};

}  // namespace multiplexer::core
