// Why a connection was closed. The names are metric labels, and so must not change.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace mx::dataplane {

enum class CloseReason : std::uint8_t {
  kPeerClosed,
  kReadFailed,
  kWriteFailed,
  kEmptyFrame,
  kFrameTooLong,
  kBadChecksum,
  kBadMessage,
  kNoWelcome,
  kSecondWelcome,
  kRefused,
  kReplaced,
  kSilence,
  kStopping,
  kMemoryLimit,
  kConnectionLimit,
  kAccessRevoked,
  kBadRing,
};

inline constexpr auto kCloseReasonNames = std::to_array<std::string_view>(
    {"peer_closed", "read_failed", "write_failed", "empty_frame", "frame_too_long", "bad_checksum", "bad_message",
     "no_welcome", "second_welcome", "refused", "replaced", "silence", "stopping", "memory_limit", "connection_limit",
     "access_revoked", "bad_ring"});

static_assert(kCloseReasonNames.size() == static_cast<std::size_t>(CloseReason::kBadRing) + 1);

constexpr std::string_view name_of(CloseReason reason) { return kCloseReasonNames[static_cast<std::size_t>(reason)]; }

}  // namespace mx::dataplane
