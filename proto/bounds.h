// The protocol's limits and those that mxd adds. docs/reliability.md lists them for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mx::proto {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;

inline constexpr std::size_t kMaxMessageBytes = 128 * kMiB;
inline constexpr std::size_t kMaxKeyBytes = 256;
inline constexpr std::size_t kMaxPatternBytes = 1024;
inline constexpr std::size_t kMaxBatchRecords = 1024;

inline constexpr std::size_t kMaxPatternsPerPeer = 50'000;
inline constexpr std::size_t kMaxFiltersPerPeer = 4096;
inline constexpr std::size_t kMaxFilterMemoryBytes = 128 * kMiB;  // for one peer
inline constexpr std::size_t kMaxControlBytes = 16 * kMiB;        // a welcome, or a control request
inline constexpr std::size_t kMaxOverrideRules = 64;
inline constexpr std::size_t kMaxOverrideRuleBytes = 4 * kKiB;
inline constexpr std::size_t kMaxRulesFileBytes = 16 * kMiB;
inline constexpr std::uint32_t kMaxPartitions = 65'536;
inline constexpr std::size_t kMaxMarkerAddressees = 1024;
inline constexpr std::size_t kMaxLossTypes = 64;       // in one notice
inline constexpr std::size_t kMaxPeerTextBytes = 128;  // a peer's name, host, SDK version or identity
inline constexpr int kMaxNesting = 100;                // groups and messages inside a body: libprotobuf's own limit

}  // namespace mx::proto
