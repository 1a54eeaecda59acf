// Proves that each event of the feed reaches exactly its consumers, once, in its sender's order. Generator thread only.
#include "bench/feed_ledger.h"

#include <fmt/core.h>

#include <bit>
#include <stdexcept>

namespace mxbench {

std::uint64_t FeedLedger::missing() const {
  std::uint64_t count = 0;
  for (const std::uint8_t owed : owed_) {
    count += static_cast<std::uint64_t>(std::popcount(owed));
  }
  return count;
}

void FeedLedger::add_sent(std::uint64_t count) {
  for (const std::uint64_t end = sent_ + count; sent_ < end; ++sent_) {
    const std::uint8_t consumers = feed_.event(sent_).consumers;
    owed_[sent_ % Feed::kEvents] = consumers;
    deliveries_ += static_cast<std::uint64_t>(std::popcount(consumers));
  }
}

void FeedLedger::settle() {
  while (settled_ < sent_ && owed_[settled_ % Feed::kEvents] == 0) {
    ++settled_;
  }
}

void FeedLedger::refuse(std::uint32_t consumer, std::uint64_t number) const {
  const FeedEvent& event = feed_.event(number);
  if ((event.consumers >> consumer & 1U) == 0) {
    throw std::runtime_error(
        fmt::format("unwanted: consumer {} got {}, which none of its filters takes", consumer, event.subject()));
  }
  if ((owed_[number % Feed::kEvents] >> consumer & 1U) == 0) {
    throw std::runtime_error(fmt::format("duplicate: consumer {} got a message that had been delivered", consumer));
  }
  throw std::runtime_error(fmt::format("out of order: consumer {} got message {} after message {} of the same sender",
                                       consumer, number, next_[consumer][event.sender] - 1));
}

}  // namespace mxbench
