// The SDK's defaults and limits. Times are seconds.
#pragma once

#include <cstddef>
#include <string_view>

namespace multiplexer {

inline constexpr float DEFAULT_TIMEOUT = 10;
inline constexpr float MAX_SECONDS = 1e9F;  // a longer timeout sets no deadline
inline constexpr float ROOM_GRACE_SECONDS = 0.01F;
inline constexpr float CLOSE_FLUSH_SECONDS = 1;
inline constexpr float CLOSE_READ_SECONDS = 1;
inline constexpr float DEFAULT_DRAIN_SECONDS = DEFAULT_TIMEOUT;  // as long as a requester waits by default

inline constexpr float CONNECT_ATTEMPT_SECONDS = 5;
inline constexpr float FIRST_RECONNECT_SECONDS = 0.05F;
inline constexpr float RECONNECT_SECONDS = 3;
inline constexpr float REJOIN_SECONDS = 3.5F;
inline constexpr float HEARTBEAT_SECONDS = 3;
inline constexpr float SILENCE_SECONDS = 90;

// A host that begins with this stands for every address of the name that follows, as the addresses come and go.
inline constexpr std::string_view FOLLOW_PREFIX = "dns+";
inline constexpr float FOLLOW_SECONDS = 2;
inline constexpr float JOIN_SECONDS = 40;  // Kubernetes' name servers keep an answer for 30

inline constexpr std::size_t MAX_MESSAGE_SIZE = std::size_t{128} * 1024 * 1024;
inline constexpr std::size_t MAX_KEY_SIZE = 256;
inline constexpr std::size_t MAX_KEY_PATTERN_SIZE = 1024;
inline constexpr std::size_t MAX_BATCH_RECORDS = 1024;

inline constexpr std::size_t CONNECTION_QUEUE_SIZE = 1024;
inline constexpr std::size_t MAX_UNREAD_MESSAGES = 1024;
inline constexpr std::size_t MAX_UNREAD_BYTES = std::size_t{64} * 1024 * 1024;
inline constexpr std::size_t DEFAULT_MAX_HELD_BYTES = std::size_t{64} * 1024 * 1024;
inline constexpr std::size_t REMEMBERED_MESSAGE_IDS = 2048;
inline constexpr std::size_t REMEMBERED_QUERIES = 131072;

inline constexpr std::size_t DEFAULT_BATCH_MAX_RECORDS = 1000;
inline constexpr std::size_t DEFAULT_BATCH_MAX_BYTES = std::size_t{1024} * 1024;
inline constexpr float DEFAULT_RETRY_AFTER = 5;

}  // namespace multiplexer
