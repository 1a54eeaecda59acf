// Proves that each event of the feed reaches exactly its consumers, once, in its sender's order. Generator thread only.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "bench/feed.h"

namespace mxbench {

// An event carries its slot, which is its number modulo Feed::kEvents. No more than that many may be in flight.
class FeedLedger {
 public:
  [[nodiscard]] std::uint64_t sent() const { return sent_; }
  // From the oldest event that is still owed to a consumer.
  [[nodiscard]] std::uint64_t in_flight() const { return sent_ - settled_; }
  // The copies that the events sent so far call for, and those of them that have not arrived.
  [[nodiscard]] std::uint64_t deliveries() const { return deliveries_; }
  [[nodiscard]] std::uint64_t missing() const;

  void add_sent(std::uint64_t count);

  // Throws when the event is a repeat, out of order, or not for this consumer.
  void add_arrival(std::uint32_t consumer, std::uint64_t slot) {
    const std::uint64_t number = settled_ + (slot - settled_) % Feed::kEvents;
    std::uint8_t& owed = owed_[number % Feed::kEvents];
    std::uint64_t& next = next_[consumer][feed_.event(number).sender];
    if ((owed >> consumer & 1U) == 0 || number < next) [[unlikely]] {
      refuse(consumer, number);
    }
    owed ^= 1U << consumer;
    next = number + 1;
  }

  // Brings in_flight() up to date.
  void settle();

 private:
  [[noreturn]] void refuse(std::uint32_t consumer, std::uint64_t number) const;

  const Feed& feed_ = Feed::get();
  std::uint64_t sent_ = 0;
  std::uint64_t settled_ = 0;
  std::uint64_t deliveries_ = 0;
  std::vector<std::uint8_t> owed_ = std::vector<std::uint8_t>(Feed::kEvents);  // A bit for each consumer, by slot.
  // The lowest number that each consumer may still get from each sender.
  std::array<std::array<std::uint64_t, Feed::kSenders>, Feed::kConsumers> next_{};
};

}  // namespace mxbench
