// The last field of a body, by which one client tells another what the program need not see: an event's epoch, a
// copy's number, or an attempt's query and deadline. Any thread.
//
// A library that does not know the field may pass it on in a message of its own. So each names the message that it
// belongs to, and is ignored on any other.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "proto/envelope.h"

namespace multiplexer::core {

// Counts the times that a producer's keys have changed brokers. It stops at its highest value.
using Epoch = std::uint16_t;

class EpochField {
 public:
  static constexpr std::size_t kBytes = 6;

  EpochField(std::uint64_t sender, Epoch epoch) {
    const std::uint32_t value = std::uint32_t{epoch} << 16 | static_cast<std::uint16_t>(sender);
    std::memcpy(mx::proto::write_varint(bytes_.data(), mx::proto::kEpochTag), &value, sizeof value);
  }
  void write(char* at) const { std::memcpy(at, bytes_.data(), kBytes); }

  // Of a body whose envelope has been read.
  static std::optional<Epoch> read(std::string_view body, const mx::proto::Envelope& envelope) {
    if (envelope.trailer_bytes != kBytes) return std::nullopt;
    std::uint32_t head = 0;  // the tag's two bytes, and the sender's
    Epoch epoch = 0;
    std::memcpy(&head, body.end() - kBytes, sizeof head);
    std::memcpy(&epoch, body.end() - sizeof epoch, sizeof epoch);
    constexpr std::uint32_t kTagBytes = (mx::proto::kEpochTag & 0x7F) | 0x80 | mx::proto::kEpochTag >> 7 << 8;
    const bool is_own = head == (static_cast<std::uint32_t>(envelope.sender) << 16 | kTagBytes);
    return is_own ? std::optional(epoch) : std::nullopt;
  }

 private:
  std::array<char, kBytes> bytes_{};
};

// The Stamp of Multiplexer.proto.
struct StampFields {
  static constexpr std::size_t kMostBytes = 40;

  // Returns the end of the field. An attempt's ends with its check and deadline, even with none, for address().
  char* write(char* at) const;
  // Makes the attempt whose body ends at `end` one for this broker.
  static void address(char* end, std::uint32_t check, std::uint64_t multiplexer_id, std::uint64_t deadline_us);
  // Nothing unless the body has a stamp that is its own, and came through the broker that the stamp was meant for.
  static std::optional<StampFields> read(std::string_view body, const mx::proto::Envelope& envelope,
                                         std::uint64_t multiplexer_id);
  static std::uint32_t check_of(std::uint64_t id, std::uint64_t sender) {
    return static_cast<std::uint32_t>(id ^ sender);
  }

  std::uint64_t copy = 0;  // 0 for an attempt
  std::uint64_t query = 0;
  std::uint32_t keep_ms = 0;
  std::uint32_t check = 0;
  std::uint64_t deadline_us = 0;
};

}  // namespace multiplexer::core
