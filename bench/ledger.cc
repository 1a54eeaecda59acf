// Proves that each message of a stream arrives as often as it should, and in order. Generator thread only.
#include "bench/ledger.h"

#include <fmt/core.h>

#include <numeric>
#include <stdexcept>

namespace mxbench {

std::uint64_t Ledger::missing() const {
  return in_flight() * copies_ - std::accumulate(arrived_.begin(), arrived_.end(), std::uint64_t{0});
}

void Ledger::settle() {
  while (arrived_[settled_ & mask_] == copies_) {
    arrived_[settled_++ & mask_] = 0;
  }
}

void Ledger::refuse(std::uint32_t consumer, std::uint64_t number) const {
  if (number + 1 < next_[consumer]) {
    throw std::runtime_error(fmt::format("out of order: consumer {} got message {} after message {}", consumer, number,
                                         next_[consumer] - 1));
  }
  throw std::runtime_error(fmt::format("duplicate: consumer {} got a message that had been delivered", consumer));
}

}  // namespace mxbench
