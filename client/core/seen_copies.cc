// Keeps the ranges, within their bounds.
#include "client/core/seen_copies.h"

#include <algorithm>

namespace multiplexer::core {

SeenCopies::Ranges& SeenCopies::ranges_of(std::uint64_t producer) {
  if (!producers_.empty() && producers_.front().id == producer) return producers_.front().ranges;
  if (const auto found = by_id_.find(producer); found != by_id_.end()) {
    producers_.splice(producers_.begin(), producers_, found->second);
    return producers_.front().ranges;
  }
  if (producers_.size() == kMostProducers) {
    ranges_ -= producers_.back().ranges.size();
    by_id_.erase(producers_.back().id);
    producers_.pop_back();
  }
  producers_.push_front({producer, Ranges(producers_.get_allocator())});
  by_id_[producer] = producers_.begin();
  return producers_.front().ranges;
}

bool SeenCopies::insert(std::uint64_t producer, std::uint64_t number) {
  Ranges& ranges = ranges_of(producer);
  const auto next = ranges.lower_bound(number);
  if (next != ranges.end() && next->second <= number) return false;
  const auto previous = next != ranges.begin() ? std::prev(next) : ranges.end();
  const bool joins_previous = previous != ranges.end() && previous->first + 1 == number;
  if (next != ranges.end() && next->second - 1 == number) {
    next->second = joins_previous ? previous->second : number;
    if (!joins_previous) return true;
    ranges.erase(previous);
    --ranges_;
  } else if (joins_previous) {
    auto range = ranges.extract(previous);
    range.key() = number;
    ranges.insert(next, std::move(range));
  } else {
    ranges.emplace_hint(next, number, number);
    if (++ranges_ > kMostRanges) close_oldest_gaps();
  }
  return true;
}

// Of those that have more than their share, down to three quarters of what they have.
void SeenCopies::close_oldest_gaps() {
  const std::size_t share = kMostRanges / 2 / producers_.size();
  for (Producer& producer : producers_) {
    Ranges& ranges = producer.ranges;
    if (ranges.size() <= share) continue;
    const std::size_t closed = ranges.size() / 4;
    const std::uint64_t first = ranges.begin()->second;
    ranges.erase(ranges.begin(), std::next(ranges.begin(), static_cast<std::ptrdiff_t>(closed)))->second = first;
    ranges_ -= closed;
  }
}

}  // namespace multiplexer::core
