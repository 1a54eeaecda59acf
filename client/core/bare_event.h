// An event with nothing but an id, this client as its sender, a type, a payload and at most a key. Nearly all of a
// stream is such, and is written with the bytes that lay between the last one's id and payload.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "client/core/time.h"
#include "proto/varint.h"

namespace multiplexer::core {

inline constexpr std::size_t kIdFieldBytes = 10;

inline bool is_nine_bytes(std::uint64_t id) { return id >> 56 != 0 && id >> 63 == 0; }
inline char* write_id(char* at, std::uint32_t field, std::uint64_t id) {
  std::uint64_t word = (id & 0x000000000FFFFFFF) | (id & 0x00FFFFFFF0000000) << 4;
  word = (word & 0x00003FFF00003FFF) | (word & 0x0FFFC0000FFFC000) << 2;
  word = (word & 0x007F007F007F007F) | (word & 0x3F803F803F803F80) << 1 | 0x8080808080808080;
  at[0] = static_cast<char>(mx::proto::number_tag(field));
  std::memcpy(at + 1, &word, sizeof word);
  at[kIdFieldBytes - 1] = static_cast<char>(id >> 56);
  return at + kIdFieldBytes;
}

struct BareEvent {
  std::uint32_t type;
  std::string_view payload;
  const std::string_view* key;  // or null
  Duration timeout;
  std::uint64_t id;  // 0 draws one
};

class BareWriter {
 public:
  // write() may scribble on this many bytes behind the body.
  static constexpr std::size_t kSlackBytes = 24;

  explicit BareWriter(std::uint64_t sender) {
    write_id(head_.data(), 2, sender);
    set_type(0);
  }

  // Comes before write(). 0 when the event is not one for this writer.
  [[gnu::always_inline]] std::size_t measure(const BareEvent& event) {
    using namespace mx::proto;
    if (event.payload.empty() || event.payload.size() > kMostPayloadBytes) return 0;
    if (event.id != 0 && !is_nine_bytes(event.id)) return 0;
    if (event.key != nullptr && event.key->size() > MAX_KEY_SIZE) return 0;
    if (event.type != type_) set_type(event.type);
    return kIdFieldBytes + head_bytes_ + (event.payload.size() < 0x80 ? 1 : 2) + event.payload.size() +
           (event.key != nullptr ? bytes_field_bytes(9, event.key->size()) : 0);
  }

  [[gnu::always_inline]] void write(char* at, const BareEvent& event, std::uint64_t id) const {
    const std::size_t head_bytes = head_bytes_;
    at = write_id(at, 1, id);
    std::memcpy(at, head_.data(), head_.size());
    at = mx::proto::write_varint(at + head_bytes, event.payload.size());
    std::memcpy(at, event.payload.data(), event.payload.size());
    if (event.key != nullptr) mx::proto::write_bytes_field(at + event.payload.size(), 9, *event.key);
  }

 private:
  static constexpr std::size_t kMostPayloadBytes = 0x3FFF;  // so that its length has two bytes at most

  void set_type(std::uint32_t type) {
    char* const end = mx::proto::write_number_field(head_.data() + kIdFieldBytes, 4, type_ = type);
    *end = static_cast<char>(mx::proto::bytes_tag(5));
    head_bytes_ = end + 1 - head_.data();
  }

  std::array<char, kSlackBytes> head_{};  // the sender, the type, and the payload's tag
  std::size_t head_bytes_ = 0;
  std::uint32_t type_ = 0;
};

}  // namespace multiplexer::core
