// What the queues of one shard take their memory from: blocks for the frames, and small nodes for what is known about
// them. Call it on that shard's thread.
#pragma once

#include <new>

#include "dataplane/memory/block_pool.h"
#include "dataplane/queue/fan_out.h"

namespace mx::dataplane {

class QueueMemory {
 public:
  static constexpr std::int64_t kNodeBytes = 64;

  explicit QueueMemory(BlockPool& blocks) : blocks(blocks) {}
  QueueMemory(const QueueMemory&) = delete;
  ~QueueMemory() {
    reclaim();
    while (free_ != nullptr) ::operator delete(std::exchange(free_, free_->next));
  }

  template <typename Node, typename... Arguments>
  Node* make(Arguments&&... arguments) {
    static_assert(sizeof(Node) <= kNodeBytes && std::is_trivially_destructible_v<Node>);
    blocks.charge(kNodeBytes);
    if (free_ == nullptr) reclaim();
    if (free_ == nullptr) return new (::operator new(kNodeBytes)) Node{std::forward<Arguments>(arguments)...};
    --free_nodes_;
    return new (std::exchange(free_, free_->next)) Node{std::forward<Arguments>(arguments)...};
  }

  void free(void* node) {
    blocks.charge(-kNodeBytes);
    keep(node);
  }

  // Whichever shard made it.
  void free(FanOut* fan_out) {
    blocks.charge(-kNodeBytes);
    QueueMemory* const home = fan_out->home;
    home == this ? keep(fan_out) : home->returned_.push(new (fan_out) FreeNode);
  }

  // Takes back the nodes that other shards have freed.
  void reclaim() {
    for (FreeNode* node = returned_.take_all(); node != nullptr;) keep(std::exchange(node, node->next));
  }

  // For a copy that was written, or whose loss nobody is to hear of.
  void settle_quietly(FanOut* fan_out) {
    if (fan_out != nullptr && fan_out->settle(0)) free(fan_out);
  }

  BlockPool& blocks;

 private:
  static constexpr std::size_t kMaxFreeNodes = 32'768;

  struct FreeNode {
    FreeNode* next = nullptr;
  };

  void keep(void* node) {
    if (free_nodes_ == kMaxFreeNodes) return ::operator delete(node);
    ++free_nodes_;
    free_ = new (node) FreeNode{free_};
  }

  FreeNode* free_ = nullptr;
  std::size_t free_nodes_ = 0;
  MpscList<FreeNode> returned_;  // written by other shards
};

}  // namespace mx::dataplane
