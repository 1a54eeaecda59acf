// Recognises a body that is an earlier one but for its id and the bytes of its payload, as in a stream of fixed-size
// events. Every field then lies where it did, so nothing is parsed.
#pragma once

#include "client/core/bare_event.h"
#include "proto/envelope_shape.h"

namespace multiplexer::core {

// Points into the body that it learnt from.
class Twin {
 public:
  // An EnvelopeShape has learnt from the same, so the body begins with its only id, and has any key behind its payload.
  void learn(std::string_view body, const mx::proto::Envelope& envelope) {
    std::uint64_t id = 0;
    payload_at_ = envelope.message.data() - body.data();
    if (payload_at_ < kIdFieldBytes + kWord || payload_at_ > kIdFieldBytes + 3 * kWord || !read_id(body.data(), id))
      return;
    body_ = body;
    payload_bytes_ = envelope.message.size();
    key_ = envelope.key;
  }

  // Puts the id, payload and key in `envelope`.
  [[gnu::always_inline]] bool match(std::string_view body, mx::proto::Envelope& envelope) const {
    if (body.size() != body_.size() || body.empty()) return false;
    const char* const at = body.data();
    const auto differs = [&](std::size_t offset) {
      return mx::proto::word_at(at + offset) ^ mx::proto::word_at(body_.data() + offset);
    };
    const std::size_t last = payload_at_ - kWord;
    if ((differs(kIdFieldBytes) | differs((kIdFieldBytes + last) / 2) | differs(last)) != 0) return false;
    const std::size_t tail_at = payload_at_ + payload_bytes_;
    if (tail_at != body.size() && !mx::proto::same_bytes(at + tail_at, body_.data() + tail_at, body.size() - tail_at))
      return false;
    if (!read_id(at, envelope.id)) return false;
    envelope.message = {at + payload_at_, payload_bytes_};
    if (envelope.has_key) envelope.key = {at + (key_.data() - body_.data()), key_.size()};
    return true;
  }

 private:
  static constexpr std::size_t kWord = 8;

  // False unless field 1 comes first and has nine bytes, as write_id() gives it.
  [[gnu::always_inline]] static bool read_id(const char* at, std::uint64_t& id) {
    constexpr std::uint64_t kGoesOn = 0x8080808080808080;
    std::uint64_t word = mx::proto::word_at(at + 1) ^ kGoesOn;
    const std::uint64_t top = static_cast<unsigned char>(at[kIdFieldBytes - 1]);
    if (at[0] != static_cast<char>(mx::proto::number_tag(1)) || ((word | top) & kGoesOn) != 0) return false;
    word = (word & 0x007F007F007F007F) | (word & 0x7F007F007F007F00) >> 1;
    word = (word & 0x00003FFF00003FFF) | (word & 0x3FFF00003FFF0000) >> 2;
    id = (word & 0x000000000FFFFFFF) | (word & 0x0FFFFFFF00000000) >> 4 | top << 56;
    return true;
  }

  std::string_view body_;  // empty until it has learnt
  std::size_t payload_at_ = 0;
  std::size_t payload_bytes_ = 0;
  std::string_view key_;
};

}  // namespace multiplexer::core
