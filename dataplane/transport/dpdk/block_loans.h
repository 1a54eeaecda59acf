// Lends a shard's blocks to its TCP stack, which sends from them until the peer has acknowledged. Shard thread.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <vector>

#include "dataplane/memory/block_pool.h"
#include "dataplane/tcp/connection.h"

namespace mx::dataplane::dpdk {

// The blocks go on counting against --max-memory in their pool, once each however many connections hold them.
class BlockLoans {
 public:
  BlockLoans(BlockPool& pool, std::size_t max_lent_bytes) : pool_(pool), max_lent_bytes_(max_lent_bytes) {}
  BlockLoans(const BlockLoans&) = delete;

  // Connection::send() for bytes that lie in `block`, if that is set. Beyond the bound they are copied.
  std::size_t send(tcp::Connection& connection, std::string_view bytes, Block* block);

 private:
  struct BlockLoan final : tcp::Loan {
    explicit BlockLoan(BlockLoans& lender) : lender(lender) {}
    void give_back() override;

    BlockLoans& lender;
    Block* block = nullptr;
    const char* last_sent = nullptr;
  };

  BlockLoan* loan_of(Block& block);

  BlockPool& pool_;
  const std::size_t max_lent_bytes_;
  std::size_t lent_bytes_ = 0;
  std::deque<BlockLoan> loans_;
  std::vector<BlockLoan*> unused_;
  absl::flat_hash_map<Block*, BlockLoan*> by_block_;
};

}  // namespace mx::dataplane::dpdk
