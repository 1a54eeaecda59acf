// A queue in one growing ring, since std::deque allocates every few elements. One thread at a time.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

namespace multiplexer::core {

template <typename Item>
class Fifo {
 public:
  Fifo() = default;
  Fifo(Fifo&& other) noexcept { swap(other); }
  Fifo& operator=(Fifo&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Fifo() {
    while (!empty()) pop();
    move_to(0);
  }

  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  Item& operator[](std::size_t index) const { return items_[(first_ + index) & (capacity_ - 1)]; }
  Item& front() const { return items_[first_]; }
  Item& back() const { return (*this)[size_ - 1]; }

  template <typename... Arguments>
  Item& push(Arguments&&... arguments) {
    if (size_ == capacity_) [[unlikely]]
      move_to(capacity_ == 0 ? kFirstCapacity : 2 * capacity_);
    Item* item = std::construct_at(&(*this)[size_], std::forward<Arguments>(arguments)...);
    ++size_;
    return *item;
  }

  void pop() {
    std::destroy_at(&front());
    first_ = (first_ + 1) & (capacity_ - 1);
    if (--size_ != 0) return;
    first_ = 0;  // the same few cache lines again
    if (capacity_ > kKeptCapacity) move_to(0);
  }

  Item take() {
    Item item = std::move(front());
    pop();
    return item;
  }

  void swap(Fifo& other) noexcept {
    std::swap(items_, other.items_);
    std::swap(capacity_, other.capacity_);
    std::swap(first_, other.first_);
    std::swap(size_, other.size_);
  }

 private:
  static constexpr std::size_t kFirstCapacity = 16;
  static constexpr std::size_t kKeptCapacity = 16384;  // a backlog's memory goes back once it has drained

  void move_to(std::size_t capacity) {
    std::allocator<Item> allocator;
    Item* items = capacity == 0 ? nullptr : allocator.allocate(capacity);
    for (std::size_t index = 0; index < size_; ++index) {
      std::construct_at(items + index, std::move((*this)[index]));
      std::destroy_at(&(*this)[index]);
    }
    if (items_ != nullptr) allocator.deallocate(items_, capacity_);
    items_ = items;
    capacity_ = capacity;
    first_ = 0;
  }

  Item* items_ = nullptr;
  std::size_t capacity_ = 0;  // a power of two
  std::size_t first_ = 0;
  std::size_t size_ = 0;
};

}  // namespace multiplexer::core
