// How many peers may have rings, on all shards together. Any thread.
#pragma once

#include "dataplane/memory/budget.h"
#include "proto/ring.h"

namespace mx::dataplane {

class RingAllowance {
 public:
  static constexpr std::int64_t kBytesOfAPeer = sizeof(proto::SharedRings);

  RingAllowance(std::size_t most_peers, unsigned shards, Budget& memory)
      : most_peers_(most_peers), shards_(shards), memory_(memory) {}

  // Counts a peer and its memory for as long as the result lives. Null when there is no room for one more.
  std::shared_ptr<void> borrow() {
    // Rings come second to queues, so they take no memory that is getting short.
    const bool has_room = peers_++ < most_peers_ && memory_.used_bytes() + kBytesOfAPeer <= memory_.limit_bytes() / 3;
    memory_.add(kBytesOfAPeer);
    std::shared_ptr<void> credit(this, [](RingAllowance* allowance) {
      --allowance->peers_;
      allowance->memory_.add(-kBytesOfAPeer);
    });
    return has_room ? credit : nullptr;
  }

  std::size_t peers() const { return peers_; }
  std::size_t most_peers() const { return most_peers_; }
  // Of those that have connected to its Unix socket, and may not have shown a secret yet.
  std::size_t most_callers_of_a_shard() const { return most_peers_ / shards_ + 1; }

  std::atomic<std::uint64_t> refusals = 0;  // of peers that showed their secret

 private:
  const std::size_t most_peers_;
  const unsigned shards_;
  Budget& memory_;
  std::atomic<std::size_t> peers_ = 0;
};

}  // namespace mx::dataplane
