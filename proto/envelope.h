// Reads and writes the fields of a MultiplexerMessage without building one. Any thread.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "proto/varint.h"

namespace multiplexer {
class MultiplexerMessage;
}

namespace mx::proto {

// An absent number is 0. The views point into the body.
struct Envelope {
  std::uint64_t id = 0;
  std::uint64_t sender = 0;
  std::uint64_t to = 0;
  std::uint64_t references = 0;
  std::string_view message;
  std::string_view workflow;
  std::string_view key;
  std::string_view batch;
  std::uint32_t type = 0;
  std::uint32_t id_fields = 0;  // a body may give its id more than once
  bool has_key = false;         // an empty key is a key
  bool has_batch = false;
  bool has_confirm = false;
  bool has_override_rules = false;
  bool override_rules_over_limit = false;  // those beyond the limit were not checked, so do not pass the body on
  bool report_delivery_error = false;
  bool include_original = false;
  std::uint8_t trailer_bytes = 0;  // of the last field, if that is `epoch`, `stamp` or `retained_mark`
};

inline constexpr std::uint32_t kEpochTag = 1000 << 3 | 5;
inline constexpr std::uint32_t kStampTag = 1001 << 3 | 2;
inline constexpr std::uint32_t kRetainedMarkTag = 1002 << 3 | 2;

namespace detail {

[[gnu::always_inline]] inline const char* read_bytes(const char* at, const char* end, std::string_view& bytes) {
  std::uint64_t size = 0;
  const char* start = read_varint(at, end, size);
  // libprotobuf refuses a length padded beyond five bytes.
  if (start == nullptr || start - at > 5 || size > static_cast<std::uint64_t>(end - start)) return nullptr;
  bytes = {start, size};
  return start + size;
}

const char* scan_rare_field(const char* at, const char* end, Envelope& envelope);

}  // namespace detail

// Scans the common encodings into a fresh `envelope`. False means "ask EnvelopeParser", not "invalid".
[[gnu::always_inline]] inline bool scan_envelope(std::string_view body, Envelope& envelope) {
  const char* at = body.data();
  const char* const end = at + body.size();
  const auto next_is = [&](std::uint32_t tag) { return at != nullptr && at != end && *at == static_cast<char>(tag); };
  std::uint64_t type = 0;
  bool has_type = false;
  // Serializers write fields by number, so one pass of straight-line tests usually takes the whole body.
  while (at != end) {
    const char* const before = at;
    if (next_is(number_tag(1))) {
      at = read_varint(at + 1, end, envelope.id);
      ++envelope.id_fields;
    }
    if (next_is(number_tag(2))) at = read_varint(at + 1, end, envelope.sender);
    if (next_is(number_tag(3))) at = read_varint(at + 1, end, envelope.to);
    if (next_is(number_tag(4))) {
      at = read_varint(at + 1, end, type);
      has_type = true;
    }
    if (next_is(bytes_tag(5))) at = detail::read_bytes(at + 1, end, envelope.message);
    if (at == end) break;
    if (next_is(number_tag(7))) at = read_varint(at + 1, end, envelope.references);
    if (next_is(bytes_tag(8))) at = detail::read_bytes(at + 1, end, envelope.workflow);
    if (next_is(bytes_tag(9))) {
      at = detail::read_bytes(at + 1, end, envelope.key);
      envelope.has_key = true;
    }
    if (at == before) at = detail::scan_rare_field(at, end, envelope);
    if (at == nullptr) return false;
  }
  envelope.type = static_cast<std::uint32_t>(type);
  return has_type;
}

// The scan, with a general walk behind it for groups, override rules and anything odd. It accepts what libprotobuf
// accepts, but builds only the override rules: a parsed 128 MiB of tiny fields would take gigabytes and seconds.
class EnvelopeParser {
 public:
  EnvelopeParser();
  ~EnvelopeParser();

  // Fills a fresh `envelope`; false when the body is no valid MultiplexerMessage.
  [[gnu::always_inline]] bool read(std::string_view body, Envelope& envelope) {
    return scan_envelope(body, envelope) || parse(body, envelope);
  }

  // A message that holds the override rules alone, after a read that set `has_override_rules`.
  const multiplexer::MultiplexerMessage& parsed() const { return *parsed_; }

 private:
  bool parse(std::string_view body, Envelope& envelope);
  bool add_override_rule(std::string_view field, Envelope& envelope);

  std::unique_ptr<multiplexer::MultiplexerMessage> parsed_;
};

// The last value of one varint field of any message. False when the field is absent or the message is not valid.
bool read_number_field(std::string_view message, std::uint32_t number, std::uint64_t& value);

// Writes the fields in libprotobuf's order, leaving out zeros and empty views, but never `type`. `has_confirm`,
// `has_override_rules` and the trailer are not written.
std::size_t envelope_bytes(const Envelope& envelope);
char* write_envelope(char* at, const Envelope& envelope);

}  // namespace mx::proto
