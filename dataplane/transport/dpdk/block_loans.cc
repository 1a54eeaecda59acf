#include "dataplane/transport/dpdk/block_loans.h"

#include <utility>

namespace mx::dataplane::dpdk {

std::size_t BlockLoans::send(tcp::Connection& connection, std::string_view bytes, Block* block) {
  const bool is_worth_it = block != nullptr && std::ssize(bytes) >= tcp::SendBuffer::kMinBorrowedBytes;
  BlockLoan* const loan = is_worth_it ? loan_of(*block) : nullptr;
  if (loan == nullptr) return connection.send(bytes);
  loan->hold();
  const std::size_t taken = connection.send(bytes, loan);
  if (taken > 0 && std::exchange(loan->last_sent, bytes.data()) == bytes.data()) loan->is_shared = true;
  loan->release();
  return taken;
}

BlockLoans::BlockLoan* BlockLoans::loan_of(Block& block) {
  if (const auto found = by_block_.find(&block); found != by_block_.end()) return found->second;
  if (lent_bytes_ + block.capacity > max_lent_bytes_) return nullptr;
  if (unused_.empty()) unused_.push_back(&loans_.emplace_back(*this));
  BlockLoan* const loan = unused_.back();
  unused_.pop_back();
  loan->block = block.share();
  loan->size_bytes = block.capacity;
  loan->is_shared = false;
  loan->last_sent = nullptr;
  lent_bytes_ += block.capacity;
  return by_block_[&block] = loan;
}

void BlockLoans::BlockLoan::give_back() {
  lender.lent_bytes_ -= size_bytes;
  lender.by_block_.erase(block);
  lender.unused_.push_back(this);
  lender.pool_.release(block);
}

}  // namespace mx::dataplane::dpdk
