// Counts the connections that TLS ended, and keeps an example of each kind for the log. Any thread, unless stated.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "dataplane/mpsc_queue.h"
#include "proto/network.h"

namespace mx::dataplane::tls {

enum class Failure : std::uint8_t { kHandshake, kAbandoned, kTimeout, kTooLong, kCrowded, kBadRecord, kRevoked };

// Metric labels, which must not change.
inline constexpr auto kFailureNames = std::to_array<std::string_view>(
    {"handshake", "abandoned", "timeout", "too_long", "crowded", "bad_record", "revoked"});
static_assert(kFailureNames.size() == static_cast<std::size_t>(Failure::kRevoked) + 1);

class Failures {
 public:
  struct Example {
    std::size_t kind;
    proto::SocketAddress remote;
    std::string cause;
  };

  void add(Failure failure, const proto::SocketAddress& remote, std::string_view cause) {
    const auto kind = static_cast<std::size_t>(failure);
    ++counts_[kind];
    if (!has_example_[kind].exchange(true)) examples_.push({kind, remote, std::string(cause)});
  }

  std::uint64_t count(std::size_t kind) const { return counts_[kind]; }

  // One thread. Calls `take(example, count)` for each kind that has occurred since the last call.
  template <typename Take>
  void take_news(Take take) {
    examples_.drain([&](const Example& example) {
      has_example_[example.kind] = false;  // first, so that a failure which the count misses brings an example
      const std::uint64_t total = count(example.kind);
      const std::uint64_t news = total - std::exchange(taken_[example.kind], total);
      if (news > 0) take(example, news);
    });
  }

 private:
  std::array<std::atomic<std::uint64_t>, kFailureNames.size()> counts_{};
  std::array<std::atomic<bool>, kFailureNames.size()> has_example_{};
  std::array<std::uint64_t, kFailureNames.size()> taken_{};
  MpscQueue<Example> examples_;  // one of each kind at most
};

}  // namespace mx::dataplane::tls
