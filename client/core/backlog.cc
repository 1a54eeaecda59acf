// The backlog's pages.
#include "client/core/backlog.h"

#include <algorithm>

namespace multiplexer::core {

void Backlog::prepare(const InputBlockPtr& block) {
  const auto has_block = [&] {
    return std::find(last_->blocks.begin(), last_->blocks.end(), block) != last_->blocks.end();
  };
  if (last_ == nullptr || last_->count == kPageViews || (last_->blocks.size() == kPageBlocks && !has_block())) {
    if (spare_.empty()) spare_.push_back(std::make_unique<Page>());
    last_ = pages_.push(std::move(spare_.back())).get();
    spare_.pop_back();
  }
  last_block_ = block.get();
  if (has_block()) return;
  last_->blocks.push_back(block);
  if (std::exchange(block->counted, true)) return;
  last_->pinned_bytes += block->capacity;
  pinned_bytes_ += block->capacity;
}

const InputBlockPtr& Backlog::block_of_first() const {
  const std::span<const InputBlockPtr> blocks = front_blocks();
  const ConnectionWrapper* connection = front().front().connection;
  return *std::find_if(blocks.begin(), blocks.end(),
                       [&](const auto& block) { return &block->connection == connection; });
}

void Backlog::lend_at_most(std::size_t count) {
  if (most_lent_ == 0) lent_until_ = consumed_ + front().size();
  most_lent_ = count;
}

std::span<const MessageView> Backlog::lend(std::span<const MessageView> views) const {
  views = views.first(std::min(views.size(), most_lent_));
  if (struck_ != 0) views = {views.begin(), std::ranges::find(views, 0U, &MessageView::id)};
  lent_until_ = std::max(lent_until_, consumed_ + views.size());
  return views;
}

void Backlog::consume(std::size_t count) {
  if (count == 0) return;
  pop(count);
  for (; struck_ != 0 && pages_.front()->views[first_].id == 0; --struck_, ++passed_over_) pop(1);
}

void Backlog::pop(std::size_t count) {
  size_ -= count;
  consumed_ += count;
  if ((first_ += count) < pages_.front()->count) return;
  first_ = 0;
  std::unique_ptr<Page> page = pages_.take();
  if (pages_.empty()) {
    last_ = nullptr;
    last_block_ = nullptr;
  }
  message_bytes_ -= std::exchange(page->message_bytes, 0);
  pinned_bytes_ -= std::exchange(page->pinned_bytes, 0);
  page->count = 0;
  page->blocks.clear();
  if (spare_.size() < kSparePages) spare_.push_back(std::move(page));
}

}  // namespace multiplexer::core
