// The forms that a message takes beside MultiplexerMessage: viewed in place, and received. Any thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "lib/triple.h"
#include "multiplexer/Multiplexer.pb.h"
#include "multiplexer/connection.h"
#include "multiplexer/raw_message.h"

namespace multiplexer {

using IncomingMessage =
    mx::triple<std::shared_ptr<const RawMessage>, ConnectionWrapper, std::shared_ptr<MultiplexerMessage>>;

// A message whose bytes are someone else's. A received one points into the read buffer, until its handler returns.
struct MessageView {
  std::uint32_t type = 0;
  std::string_view payload;
  std::optional<std::string_view> key;
  std::string_view workflow;
  std::uint64_t to = 0;
  std::uint64_t references = 0;
  std::uint64_t id = 0;      // sending: 0 draws one
  std::uint64_t sender = 0;  // sending: 0 is the client
  // The connection it came on. Sending: the one to prefer, or null.
  const ConnectionWrapper* connection = nullptr;

  // Set on a received message only.
  std::uint64_t confirmation = 0;
  std::string_view serialized;
  // Of a query's request: an id that is the same for both attempts, and when its sender stops waiting for this one.
  std::uint64_t query_id = 0;
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
  bool retained = false;  // it comes from a broker's snapshot, and may be old

  float time_left() const { return detail::seconds_until(deadline); }

  // A received message as one to keep.
  MultiplexerMessage to_message() const;
};

// The bytes of a std::span, or of any other contiguous container.
template <typename Span>
std::string_view bytes_of(const Span& span) {
  static_assert(!std::is_array_v<Span>, "an array's bytes would include a literal's NUL: wrap it in a span or view");
  return {reinterpret_cast<const char*>(std::data(span)), std::size(span) * sizeof *std::data(span)};
}

// A message to send, over those.
template <typename Span>
MessageView view_of(std::uint32_t type, const Span& payload, std::optional<std::string_view> key = std::nullopt) {
  MessageView message;
  message.type = type;
  message.payload = bytes_of(payload);
  message.key = key;
  return message;
}

// Throws std::invalid_argument when the payload is no valid `Proto`.
template <typename Proto>
Proto parse_message(const std::string& payload) {
  Proto parsed;
  if (!parsed.ParsePartialFromString(payload) || !parsed.IsInitialized()) {
    throw std::invalid_argument("the payload is not a valid " + parsed.GetTypeName());
  }
  return parsed;
}

template <typename Proto>
Proto parse_message(const MultiplexerMessage& message) {
  return parse_message<Proto>(message.message());
}

}  // namespace multiplexer
