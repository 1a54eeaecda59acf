// Why a message was dropped. The names are metric labels, and so must not change.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace mx::dataplane {

enum class DropReason : std::uint8_t {
  kNoReceiver,
  kRoutingOff,
  kAllFull,
  kKeyNotTaken,
  kQueueFull,
  kNotConnected,
  kPeerGone,
  kClosing,
  kUnknownType,
  kNoRule,
  kKeyTooLong,
  kProtocolError,
  kForbidden,
  kExpired,
  kSuperseded,
};

inline constexpr auto kDropReasonNames = std::to_array<std::string_view>(
    {"no_receiver", "routing_off", "all_full", "key_not_taken", "queue_full", "not_connected", "peer_gone", "closing",
     "unknown_type", "no_rule", "key_too_long", "protocol_error", "forbidden", "expired", "superseded"});

static_assert(kDropReasonNames.size() == static_cast<std::size_t>(DropReason::kSuperseded) + 1);

constexpr std::string_view name_of(DropReason reason) { return kDropReasonNames[static_cast<std::size_t>(reason)]; }

}  // namespace mx::dataplane
