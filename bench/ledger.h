// Proves that each message of a stream arrives as often as it should, and in order. Generator thread only.
#pragma once

#include <cstdint>
#include <vector>

namespace mxbench {

// Frames are built ahead into a ring, so a message carries its slot in the ring, not its number. A slot is sent
// again only once its last message is settled, which makes the number unambiguous.
class Ledger {
 public:
  // `slots` is a power of two; each message is to reach `copies` of the `consumers`.
  Ledger(std::uint32_t slots, std::uint32_t consumers, std::uint32_t copies)
      : mask_(slots - 1), copies_(copies), arrived_(slots), next_(consumers) {}

  [[nodiscard]] std::uint64_t sent() const { return sent_; }
  // Every message before this one has arrived everywhere it should.
  [[nodiscard]] std::uint64_t settled() const { return settled_; }
  [[nodiscard]] std::uint64_t in_flight() const { return sent_ - settled_; }
  // The copies that were sent and have not arrived.
  [[nodiscard]] std::uint64_t missing() const;

  void add_sent(std::uint64_t count) { sent_ += count; }

  // Returns the message's number. Throws when it is a repeat or out of order.
  std::uint64_t add_arrival(std::uint32_t consumer, std::uint64_t slot) {
    const std::uint64_t number = settled_ + ((slot - settled_) & mask_);
    if (number >= sent_ || number < next_[consumer] || ++arrived_[number & mask_] > copies_) [[unlikely]] {
      refuse(consumer, number);
    }
    next_[consumer] = number + 1;
    return number;
  }

  // Brings settled() up to date.
  void settle();

 private:
  [[noreturn]] void refuse(std::uint32_t consumer, std::uint64_t number) const;

  std::uint64_t mask_;
  std::uint32_t copies_;
  std::uint64_t sent_ = 0;
  std::uint64_t settled_ = 0;
  std::vector<std::uint32_t> arrived_;  // Copies, by slot.
  std::vector<std::uint64_t> next_;     // The lowest number that each consumer may still get.
};

}  // namespace mxbench
