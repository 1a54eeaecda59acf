// A message that is serialized already. Any thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include "multiplexer/Multiplexer.pb.h"

namespace multiplexer {

namespace detail {
struct Access;

// Infinite when there is no deadline, and never below 0.
inline float seconds_until(std::chrono::steady_clock::time_point deadline) {
  if (deadline == std::chrono::steady_clock::time_point::max()) return std::numeric_limits<float>::infinity();
  const float left = std::chrono::duration<float>(deadline - std::chrono::steady_clock::now()).count();
  return left > 0 ? left : 0;
}
}  // namespace detail

// A serialized MultiplexerMessage, sent as it is.
class RawMessage {
 public:
  // Takes the bytes of `*serialized`. A drop is reported by `id` and `type`.
  RawMessage(std::string* serialized, std::uint64_t id, std::uint32_t type) : id_(id), type_(type) {
    serialized_.swap(*serialized);
  }

  static std::shared_ptr<const RawMessage> FromMessage(const MultiplexerMessage& message);

  const std::string& get_message() const { return serialized_; }
  std::uint64_t id() const { return id_; }
  std::uint32_t type() const { return type_; }
  // Of one that was received: as in MessageView.
  std::uint64_t query_id() const { return query_id_; }
  float time_left() const { return detail::seconds_until(deadline_); }

 private:
  friend detail::Access;

  std::string serialized_;
  std::uint64_t id_;
  std::uint32_t type_;
  std::uint64_t query_id_ = 0;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::time_point::max();
};

}  // namespace multiplexer
