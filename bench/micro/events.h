// Events as a real client serializes them: ten-byte ids, and libprotobuf's order of fields.
#pragma once

#include <random>
#include <string>

#include "multiplexer/Multiplexer.pb.h"

namespace mxbench::micro {

inline constexpr std::uint64_t kSenderId = 0xF1E2D3C4B5A69788;
inline constexpr std::uint32_t kEventType = 300;

inline std::string event_body(std::size_t payload_bytes, const std::string& key = "", std::uint32_t type = kEventType) {
  static std::mt19937_64 random;
  multiplexer::MultiplexerMessage message;
  message.set_id(random());
  message.set_sender(kSenderId);
  message.set_type(type);
  message.set_message(std::string(payload_bytes, 'x'));
  if (!key.empty()) message.set_key(key);
  return message.SerializeAsString();
}

inline std::string key_number(std::size_t number) { return "orders." + std::to_string(number) + ".new"; }
inline std::string pattern_number(std::size_t number) { return "orders\\." + std::to_string(number) + "\\..*"; }

}  // namespace mxbench::micro
