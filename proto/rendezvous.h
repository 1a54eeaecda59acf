// Which partition a key is in, and how strongly a peer claims a partition. Brokers and the cluster library share
// these two functions, which is why they agree without talking. Any thread.
#pragma once

#include <cstdint>
#include <string_view>

#include "proto/checksum.h"

namespace mx::proto {

inline std::uint32_t partition_of(std::string_view key, std::uint32_t partitions) {
  const std::uint64_t hash = xxh3(key);
  const bool power_of_two = (partitions & (partitions - 1)) == 0;  // saves a 64-bit division for each message
  return static_cast<std::uint32_t>(power_of_two ? hash & (partitions - 1) : hash % partitions);
}

// The candidate with the highest score owns the partition.
inline std::uint64_t rendezvous_score(std::uint64_t instance_id, std::uint64_t partition) {
  const std::uint64_t words[] = {instance_id, partition};
  return xxh3({reinterpret_cast<const char*>(words), sizeof words});
}

}  // namespace mx::proto
