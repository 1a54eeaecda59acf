// The peer and message types that mxbench uses with mxd, and the rules that define them. Any thread.
#pragma once

#include <cstdint>
#include <string>

#include "bench/workload.h"

namespace mxbench {

namespace peer_type {
inline constexpr std::uint32_t kProducer = 9000;
inline constexpr std::uint32_t kConsumer = 9001;
inline constexpr std::uint32_t kLossyConsumer = 9002;
inline constexpr std::uint32_t kAsker = 9003;
inline constexpr std::uint32_t kAnswerer = 9004;
inline constexpr std::uint32_t kIdle = 9005;
inline constexpr std::uint32_t kFreshConsumer = 9006;
}  // namespace peer_type

namespace message_type {
inline constexpr std::uint32_t kToAll = 9100;
inline constexpr std::uint32_t kToAny = 9101;
inline constexpr std::uint32_t kToOwner = 9102;
inline constexpr std::uint32_t kLossy = 9103;
inline constexpr std::uint32_t kRequest = 9104;
inline constexpr std::uint32_t kReply = 9105;
inline constexpr std::uint32_t kLatest = 9106;
inline constexpr std::uint32_t kRetained = 9107;
inline constexpr std::uint32_t kFirstOfFeed = 9110;
inline constexpr std::uint32_t kFirstExtra = 100'000;
}  // namespace message_type

// A whole rules file, which can also be appended to another. It has `extra_types` more types, each with a rule.
std::string make_rules(std::uint32_t extra_types);

std::uint32_t event_type_of(const Workload& workload);

}  // namespace mxbench
