// The peer and message type numbers that the protocol reserves.
#pragma once

#include <cstdint>

namespace mx::proto {

namespace peer_type {
inline constexpr std::uint32_t kMultiplexer = 1;
inline constexpr std::uint32_t kAllTypes = 2;
inline constexpr std::uint32_t kRecordingController = 3;
inline constexpr std::uint32_t kRulesController = 4;
inline constexpr std::uint32_t kLastReserved = 99;
inline constexpr std::uint32_t kLogStreamer = 108;
inline constexpr std::uint32_t kLogReceiverExample = 111;
}  // namespace peer_type

namespace message_type {
inline constexpr std::uint32_t kPing = 1;
inline constexpr std::uint32_t kWelcome = 2;
inline constexpr std::uint32_t kSearch = 3;
inline constexpr std::uint32_t kHeartbeat = 4;
inline constexpr std::uint32_t kDeliveryError = 5;
inline constexpr std::uint32_t kRecordingControl = 6;
inline constexpr std::uint32_t kRecordingStatus = 7;
inline constexpr std::uint32_t kRecordingRecord = 8;
inline constexpr std::uint32_t kRulesControl = 9;
inline constexpr std::uint32_t kRulesStatus = 10;
inline constexpr std::uint32_t kPeerControl = 11;
inline constexpr std::uint32_t kPeerStatus = 12;
inline constexpr std::uint32_t kConfirmation = 13;
inline constexpr std::uint32_t kLeaving = 90;
inline constexpr std::uint32_t kLeavingDone = 91;
inline constexpr std::uint32_t kLossNotice = 92;
inline constexpr std::uint32_t kDeviceRequest = 93;
inline constexpr std::uint32_t kDeviceStatus = 94;
inline constexpr std::uint32_t kFlowControl = 95;
inline constexpr std::uint32_t kMarker = 96;
inline constexpr std::uint32_t kMarkerStatus = 97;
inline constexpr std::uint32_t kRecipients = 98;
inline constexpr std::uint32_t kLastReserved = 99;
inline constexpr std::uint32_t kRequestReceived = 113;
inline constexpr std::uint32_t kBackendError = 114;
inline constexpr std::uint32_t kLogsStream = 115;
}  // namespace message_type

}  // namespace mx::proto
