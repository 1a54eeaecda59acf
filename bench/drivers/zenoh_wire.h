// The fields and network messages of Zenoh's protocol 9, as far as the generator sends or gets them. Generator thread.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace mxbench::zenoh {

// A header is an id and three flags. The top flag always says that extensions follow.
constexpr unsigned kIdMask = 0x1f;
constexpr unsigned kExtended = 0x80;

enum : std::uint8_t { kInterest = 0x19, kPush = 0x1d, kDeclare = 0x1e };
enum : std::uint8_t { kDeclareKey = 0x00, kDeclareSubscriber = 0x02, kDeclareFinal = 0x1a };
constexpr unsigned kPut = 0x01;
constexpr unsigned kNamed = 0x20;          // A key has text after its number.
constexpr unsigned kSendersNumber = 0x40;  // That number is one that the sender declared.
constexpr unsigned kAnswersInterest = 0x20;
constexpr unsigned kTimestamped = 0x20;

inline void append_number(std::string& out, std::uint64_t value, unsigned least_bytes = 1) {
  for (; value > 0x7f || least_bytes > 1; value >>= 7U, least_bytes -= least_bytes > 1 ? 1 : 0) {
    out.push_back(static_cast<char>(value | 0x80U));
  }
  out.push_back(static_cast<char>(value));
}

inline void append_bytes(std::string& out, std::string_view bytes) {
  append_number(out, bytes.size());
  out.append(bytes);
}

// Past the end of its input it gives zeroes, and is no longer whole().
class Fields {
 public:
  explicit Fields(std::string_view input) : rest_(input) {}

  [[nodiscard]] bool whole() const { return whole_; }
  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view take(std::size_t size) {
    whole_ = whole_ && size <= rest_.size();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  unsigned byte() {
    const std::string_view taken = take(1);
    return taken.empty() ? 0 : static_cast<unsigned char>(taken.front());
  }

  std::uint64_t number() {
    std::uint64_t value = 0;
    for (unsigned shift = 0, part = 0x80; part > 0x7f && shift < 63; shift += 7) {
      part = byte();
      value |= std::uint64_t{part & 0x7fU} << shift;
    }
    return value;
  }

  std::string_view bytes() { return take(number()); }

  void key(unsigned header) {
    number();
    if ((header & kNamed) != 0) bytes();
  }

  // Returns a bit for the id of each.
  unsigned extensions(unsigned header) {
    unsigned ids = 0;
    while ((header & kExtended) != 0) {
      header = byte();
      ids |= 1U << (header & 0xfU);
      const unsigned encoding = header >> 5U & 3U;
      if (encoding == 1) number();
      if (encoding == 2) bytes();
    }
    return ids;
  }

 private:
  std::string_view rest_;
  bool whole_ = true;
};

struct NetworkMessage {
  std::size_t size = 0;  // 0 while it is incomplete.
  bool ends_declarations = false;
  std::string_view payload{};  // A push's.
};

inline NetworkMessage first_message(std::string_view input) {
  Fields fields(input);
  NetworkMessage message;
  const unsigned header = fields.byte();
  if ((header & kIdMask) == kPush) {
    fields.key(header);
    fields.extensions(header);
    const unsigned put = fields.byte();
    if ((put & kTimestamped) != 0) {
      fields.number();
      fields.bytes();
    }
    fields.extensions(put);
    message.payload = fields.bytes();
  } else if ((header & kIdMask) == kDeclare) {
    if ((header & kAnswersInterest) != 0) fields.number();
    fields.extensions(header);
    const unsigned body = fields.byte();
    message.ends_declarations = (body & kIdMask) == kDeclareFinal;
    if (!message.ends_declarations) {
      fields.number();
      fields.key(body);
    }
    fields.extensions(body);
  } else if ((header & kIdMask) == kInterest) {
    fields.number();
    fields.byte();
  } else {
    throw std::runtime_error(fmt::format("the Zenoh router sent a message of kind {:#x}", header & kIdMask));
  }
  message.size = fields.whole() ? input.size() - fields.rest().size() : 0;
  return message;
}

}  // namespace mxbench::zenoh
