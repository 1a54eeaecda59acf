// A heap of items by their deadlines, in which any one can be moved or taken out without allocating.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "client/core/time.h"

namespace multiplexer::core {

// An item has a member `std::size_t heap_position`, which starts as 0, and leaves the heap before it is destroyed.
template <typename Item>
class Deadlines {
 public:
  Time earliest() const { return heap_.size() > 1 ? heap_[1].first : kNever; }

  // kNever takes it out.
  void set(Item& item, Time time) {
    std::size_t position = item.heap_position;
    if (time != kNever) {
      if (position == 0) {
        position = heap_.size();
        heap_.emplace_back();
      }
      return sift(position, {time, &item});
    }
    if (position == 0) return;
    item.heap_position = 0;
    const Entry last = heap_.back();
    heap_.pop_back();
    if (position != heap_.size()) sift(position, last);
  }

  // Takes out the earliest if its time has come; else null.
  Item* take_due(Time now) {
    if (earliest() > now) return nullptr;
    Item* item = heap_[1].second;
    set(*item, kNever);
    return item;
  }

 private:
  using Entry = std::pair<Time, Item*>;

  void put(std::size_t position, Entry entry) { (heap_[position] = entry).second->heap_position = position; }

  void sift(std::size_t position, Entry entry) {
    for (; position > 1 && entry.first < heap_[position / 2].first; position /= 2) put(position, heap_[position / 2]);
    for (std::size_t child = 2 * position; child < heap_.size(); child = 2 * position) {
      if (child + 1 < heap_.size() && heap_[child + 1].first < heap_[child].first) ++child;
      if (entry.first <= heap_[child].first) break;
      put(std::exchange(position, child), heap_[child]);
    }
    put(position, entry);
  }

  std::vector<Entry> heap_{1};  // from position 1
};

}  // namespace multiplexer::core
