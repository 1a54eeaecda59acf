// What a stack counts. Written by the stack's thread, read by any.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace mx::tcp {

enum class Counter : std::uint8_t {
  kSegmentsReceived,
  kSegmentsSent,
  kSegmentsRetransmitted,
  kSegmentsOutOfOrder,
  kRetransmissionTimeouts,
  kFastRecoveries,
  kLossProbes,
  kWindowProbes,
  kKeepaliveProbes,
  kChallengeAcks,
  kConnectionsOpened,
  kConnectionsRefused,
  kConnectionsReset,
  kConnectionsTimedOut,
  kResetsSent,
  kSynCookiesSent,
  kSynCookiesAccepted,
  kTimeWaitOverflows,
  kPathMtuReductions,
  kAddressConflicts,
  kDroppedMalformed,
  kDroppedBadChecksum,
  kDroppedFragment,
  kDroppedNotForUs,
  kDroppedOutOfWindow,
  kDroppedNoBuffer,
  kDroppedLinkFull,
};

inline constexpr std::size_t kCounterCount = static_cast<std::size_t>(Counter::kDroppedLinkFull) + 1;

struct CounterDescription {
  std::string_view name;
  std::string_view help;
};

CounterDescription describe(Counter counter);

class Counters {
 public:
  void add(Counter counter, std::uint64_t amount = 1) {
    // One writer, so a load and a store do, and spare the locked instruction.
    auto& value = values_[static_cast<std::size_t>(counter)];
    value.store(value.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }

  std::uint64_t operator[](Counter counter) const {
    return values_[static_cast<std::size_t>(counter)].load(std::memory_order_relaxed);
  }

 private:
  std::array<std::atomic<std::uint64_t>, kCounterCount> values_{};
};

}  // namespace mx::tcp
