// Recognises a body that differs from an earlier one only in id, payload and key, as most of a stream's do. Comparing
// the rest byte for byte is several times cheaper than scanning it, and proves it to be the same. Any thread.
#pragma once

#include "proto/envelope.h"

namespace mx::proto {

[[gnu::always_inline]] inline std::uint64_t word_at(const char* at) {
  std::uint64_t word = 0;
  std::memcpy(&word, at, sizeof word);
  return word;
}

// For the few bytes of an envelope or a key, where calling memcmp costs more than comparing.
[[gnu::always_inline]] inline bool same_bytes(const char* a, const char* b, std::size_t size) {
  const auto same_word_at = [&](std::size_t at) { return word_at(a + at) == word_at(b + at); };
  if (size - 8 <= 8) [[likely]] {
    return same_word_at(0) && same_word_at(size - 8);
  }
  if (size < 8) {
    if (size >= 4) return std::memcmp(a, b, 4) == 0 && std::memcmp(a + size - 4, b + size - 4, 4) == 0;
    return size == 0 || (a[0] == b[0] && a[size / 2] == b[size / 2] && a[size - 1] == b[size - 1]);
  }
  for (std::size_t at = 0; at + 8 < size; at += 8) {
    if (!same_word_at(at)) return false;
  }
  return same_word_at(size - 8);
}

[[gnu::always_inline]] inline bool same_text(std::string_view a, std::string_view b) {
  return a.size() == b.size() && same_bytes(a.data(), b.data(), a.size());
}

// Points into the body that it learnt from.
class EnvelopeShape {
 public:
  struct Varying {
    const char* id;  // its varint, which few need read
    std::string_view message;
    std::string_view key;
  };

  // `envelope` was read from `body`. False unless it begins with its only id and has a payload, ahead of any key.
  bool learn(std::string_view body, const Envelope& envelope) {
    const char* const end = body.data() + body.size();
    if (body.front() != static_cast<char>(number_tag(1)) || envelope.id_fields != 1 ||
        envelope.message.data() == nullptr)
      return false;
    std::uint64_t id = 0;
    const char* const after_id = read_varint(body.data() + 1, end, id);
    has_key_ = envelope.has_key;
    tail_ = {has_key_ ? envelope.key.end() : envelope.message.end(), end};
    return lead_up_to(after_id, 5, envelope.message, head_) &&
           (!has_key_ || lead_up_to(envelope.message.end(), 9, envelope.key, middle_));
  }

  [[gnu::always_inline]] bool match(std::string_view body, Varying& varying) const {
    if (body.size() <= kMaxVarintBytes || body.front() != static_cast<char>(number_tag(1))) return false;
    const char* const end = body.data() + body.size();
    const char* at = varying.id = body.data() + 1;
    return skip_varint(at) && read_after(head_, at, end, varying.message) &&
           (!has_key_ || read_after(middle_, at, end, varying.key)) &&
           (tail_.empty() ? at == end : same_text({at, end}, tail_));
  }

 private:
  // The bytes from `from` up to the length of `value`. A padded tag or length leaves another byte where the tag is due.
  static bool lead_up_to(const char* from, std::uint32_t field, std::string_view value, std::string_view& lead) {
    const std::ptrdiff_t size = value.data() - from - static_cast<std::ptrdiff_t>(varint_bytes(value.size()));
    if (size <= 0 || from[size - 1] != static_cast<char>(bytes_tag(field))) return false;
    lead = {from, from + size};
    return true;
  }

  // Ten bytes must be there. Ids are random, so nine or ten bytes long, and no branch chooses between those.
  [[gnu::always_inline]] static bool skip_varint(const char*& at) {
    if (const std::uint64_t stops = ~word_at(at) & 0x8080808080808080; stops != 0) [[unlikely]] {
      at += std::countr_zero(stops) / 8 + 1;
      return true;
    }
    const unsigned ninth = static_cast<unsigned char>(at[8]);
    const unsigned tenth = static_cast<unsigned char>(at[9]);
    at += 9 + (ninth >> 7);
    return (ninth & tenth) < 0x80;
  }

  [[gnu::always_inline]] static bool read_after(std::string_view lead, const char*& at, const char* end,
                                                std::string_view& value) {
    if (end - at <= std::ssize(lead) || !same_bytes(at, lead.data(), lead.size())) return false;
    at += lead.size();
    if (const unsigned size = static_cast<unsigned char>(*at); size < 0x80) [[likely]] {
      if (size >= end - at) return false;
      value = {at + 1, size};
      at = value.end();
      return true;
    }
    at = detail::read_bytes(at, end, value);
    return at != nullptr;
  }

  std::string_view head_;    // between the id and the payload's length
  std::string_view middle_;  // between the payload and the key's length
  std::string_view tail_;
  bool has_key_ = false;
};

}  // namespace mx::proto
