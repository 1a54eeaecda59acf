// A message that is serialized already. Any thread.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "multiplexer/Multiplexer.pb.h"

namespace multiplexer {

namespace detail {
struct Access;
}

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

 private:
  friend detail::Access;

  std::string serialized_;
  std::uint64_t id_;
  std::uint32_t type_;
};

}  // namespace multiplexer
