// Lock-free hand-over between threads: any thread pushes, one takes everything at once.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

namespace mx::dataplane {

inline constexpr std::size_t kCacheLineBytes = 64;

// Holds nodes that have a `next` pointer. The orderings are sequentially consistent because Doorbell relies on that.
template <typename Node>
class alignas(kCacheLineBytes) MpscList {
 public:
  // Pushes a chain that is linked from `newest` back to `oldest`.
  void push(Node* newest, Node* oldest) {
    oldest->next = top_.load(std::memory_order_relaxed);
    while (!top_.compare_exchange_weak(oldest->next, newest)) {
    }
  }
  void push(Node* node) { push(node, node); }

  bool empty() const { return top_.load() == nullptr; }

  // Returns all nodes, linked oldest first.
  Node* take_all() {
    if (empty()) return nullptr;  // an idle poll leaves the cache line shared
    Node* oldest = nullptr;
    for (Node* node = top_.exchange(nullptr); node != nullptr;) {
      Node* const older = std::exchange(node->next, oldest);
      oldest = std::exchange(node, older);
    }
    return oldest;
  }

 private:
  std::atomic<Node*> top_{nullptr};
};

// A MpscList of values, one allocation each: for what happens once a connection or once a change, not once a message.
// It has no bound of its own; each user says what bounds it.
template <typename Value>
class MpscQueue {
 public:
  ~MpscQueue() {
    drain([](Value&) {});
  }

  void push(Value value) { nodes_.push(new Node{std::move(value)}); }
  bool empty() const { return nodes_.empty(); }

  // Calls `take(Value&)` for each, in the order pushed. Returns whether there was any.
  template <typename Take>
  bool drain(Take take) {
    Node* node = nodes_.take_all();
    const bool any = node != nullptr;
    while (node != nullptr) {
      const std::unique_ptr<Node> taken(std::exchange(node, node->next));
      take(taken->value);
    }
    return any;
  }

 private:
  struct Node {
    Value value;
    Node* next = nullptr;
  };
  MpscList<Node> nodes_;
};

}  // namespace mx::dataplane
