#include "proto/envelope.h"

#include "multiplexer/Multiplexer.pb.h"
#include "proto/bounds.h"

namespace mx::proto {
namespace {

constexpr std::size_t kLargeParsedBytes = 64 * kKiB;

bool holds_whole_varints(std::string_view packed) {
  const char* const end = packed.data() + packed.size();
  std::uint64_t ignored = 0;
  for (const char* at = packed.data(); at != end;) {
    at = read_varint(at, end, ignored);
    if (at == nullptr) return false;
  }
  return true;
}

template <typename Number, typename Bytes>
void visit_written_fields(const Envelope& envelope, Number number, Bytes bytes) {
  if (envelope.id != 0) number(1, envelope.id);
  if (envelope.sender != 0) number(2, envelope.sender);
  if (envelope.to != 0) number(3, envelope.to);
  number(4, envelope.type);
  if (!envelope.message.empty()) bytes(5, envelope.message);
  if (envelope.references != 0) number(7, envelope.references);
  if (!envelope.workflow.empty()) bytes(8, envelope.workflow);
  if (envelope.has_key) bytes(9, envelope.key);
  if (envelope.has_batch) bytes(10, envelope.batch);
  if (envelope.report_delivery_error) number(21, 1);
  if (envelope.include_original) number(22, 1);
}

}  // namespace

const char* detail::scan_rare_field(const char* at, const char* end, Envelope& envelope) {
  std::uint64_t tag = 0;
  const char* value = read_varint(at, end, tag);
  if (value == nullptr || tag < 8 || tag > UINT32_MAX) return nullptr;
  // A padded tag could hide a field that the caller tests by its first byte.
  if (static_cast<std::size_t>(value - at) != varint_bytes(tag)) return nullptr;

  switch (tag & 7) {
    case 0: {
      std::uint64_t number = 0;
      value = read_varint(value, end, number);
      if (tag == number_tag(11)) envelope.has_confirm = true;
      if (tag == number_tag(21)) envelope.report_delivery_error = number != 0;
      if (tag == number_tag(22)) envelope.include_original = number != 0;
      return value;
    }
    case 2: {
      std::string_view bytes;
      value = read_bytes(value, end, bytes);
      if (tag == bytes_tag(20)) return nullptr;
      if (tag == bytes_tag(10)) {
        envelope.batch = bytes;
        envelope.has_batch = true;
      } else if (tag == bytes_tag(11)) {
        if (!holds_whole_varints(bytes)) return nullptr;
        envelope.has_confirm |= !bytes.empty();
      }
      return value;
    }
    case 1:
      return end - value >= 8 ? value + 8 : nullptr;
    case 5:
      return end - value >= 4 ? value + 4 : nullptr;
    default:
      return nullptr;
  }
}

EnvelopeParser::EnvelopeParser() : parsed_(std::make_unique<multiplexer::MultiplexerMessage>()) {}
EnvelopeParser::~EnvelopeParser() = default;

bool EnvelopeParser::parse(std::string_view body, Envelope& envelope) {
  multiplexer::MultiplexerMessage& parsed = *parsed_;
  holds_large_message_ |= body.size() > kLargeParsedBytes;
  // The partial form, because the other writes to standard error when `type` is missing.
  if (!parsed.ParsePartialFromArray(body.data(), static_cast<int>(body.size())) || !parsed.has_type()) return false;
  envelope = {
      .id = parsed.id(),
      .sender = parsed.sender(),
      .to = parsed.to(),
      .references = parsed.references(),
      .message = parsed.message(),
      .workflow = parsed.workflow(),
      .key = parsed.key(),
      .batch = parsed.batch(),
      .type = parsed.type(),
      .has_key = parsed.has_key(),
      .has_batch = parsed.has_batch(),
      .has_confirm = parsed.confirm_size() > 0,
      .has_override_rules = parsed.override_rrules_size() > 0,
      .report_delivery_error = parsed.report_delivery_error(),
      .include_original = parsed.include_original_packet_in_report(),
  };
  return true;
}

void EnvelopeParser::trim() {
  if (std::exchange(holds_large_message_, false)) parsed_ = std::make_unique<multiplexer::MultiplexerMessage>();
}

std::size_t envelope_bytes(const Envelope& envelope) {
  std::size_t size = 0;
  visit_written_fields(
      envelope, [&](std::uint32_t field, std::uint64_t value) { size += number_field_bytes(field, value); },
      [&](std::uint32_t field, std::string_view bytes) { size += bytes_field_bytes(field, bytes.size()); });
  return size;
}

char* write_envelope(char* at, const Envelope& envelope) {
  visit_written_fields(
      envelope, [&](std::uint32_t field, std::uint64_t value) { at = write_number_field(at, field, value); },
      [&](std::uint32_t field, std::string_view bytes) { at = write_bytes_field(at, field, bytes); });
  return at;
}

}  // namespace mx::proto
