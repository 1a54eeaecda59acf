// The field that mxd puts behind a retained value for the SDK. A program may pass it on in a message of its own, so it
// names the message and the broker that it belongs to. Any thread.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "proto/envelope.h"

namespace mx::proto {

struct RetainedMark {
  static constexpr std::size_t kBytes = 15;  // the tag's two, the length, the check and the time

  static void write(char* at, std::uint64_t message_id, std::uint64_t broker_id, std::uint64_t stored_us) {
    const auto check = static_cast<std::uint32_t>(message_id ^ broker_id);
    at = write_varint(write_varint(at, kRetainedMarkTag), sizeof check + sizeof stored_us);
    std::memcpy(at, &check, sizeof check);
    std::memcpy(at + sizeof check, &stored_us, sizeof stored_us);
  }

  // When the value was stored, by that broker's monotonic clock. `envelope` was read from `body`.
  static std::optional<std::uint64_t> read(std::string_view body, const Envelope& envelope, std::uint64_t broker_id) {
    if (envelope.trailer_bytes != kBytes) return std::nullopt;
    std::uint64_t stored_us = 0;
    std::memcpy(&stored_us, body.end() - sizeof stored_us, sizeof stored_us);
    char own[kBytes];
    write(own, envelope.id, broker_id, stored_us);
    return body.ends_with({own, kBytes}) ? std::optional(stored_us) : std::nullopt;
  }
};

}  // namespace mx::proto
