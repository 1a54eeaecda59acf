#include "proto/envelope.h"

#include "multiplexer/Multiplexer.pb.h"
#include "proto/bounds.h"
#include "proto/wire_field.h"

namespace mx::proto {
namespace {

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

// Ids are random, so nine or ten bytes long: their first eight are spread out in one word.
char* write_id_or_number(char* at, std::uint64_t value) {
  if (value >> 56 == 0) return write_varint(at, value);
  std::uint64_t word = (value & 0x000000000FFFFFFF) | (value & 0x00FFFFFFF0000000) << 4;
  word = (word & 0x00003FFF00003FFF) | (word & 0x0FFFC0000FFFC000) << 2;
  word = (word & 0x007F007F007F007F) | (word & 0x3F803F803F803F80) << 1 | 0x8080808080808080;
  std::memcpy(at, &word, sizeof word);
  return write_varint(at + sizeof word, value >> 56);
}

// Stores any field but `type` and the override rules. False when it is not valid.
bool store_field(const WireField& field, Envelope& envelope) {
  switch (field.tag) {
      // clang-format off
    case number_tag(1): envelope.id = field.number; ++envelope.id_fields; return true;
    case number_tag(2): envelope.sender = field.number; return true;
    case number_tag(3): envelope.to = field.number; return true;
    case bytes_tag(5): envelope.message = field.bytes; return true;
    case number_tag(7): envelope.references = field.number; return true;
    case bytes_tag(8): envelope.workflow = field.bytes; return true;
    case bytes_tag(9): envelope.key = field.bytes; envelope.has_key = true; return true;
    case bytes_tag(10): envelope.batch = field.bytes; envelope.has_batch = true; return true;
    case number_tag(11): envelope.has_confirm = true; return true;
    case bytes_tag(11): envelope.has_confirm |= !field.bytes.empty(); return holds_whole_varints(field.bytes);
    case number_tag(21): envelope.report_delivery_error = field.number != 0; return true;
    case number_tag(22): envelope.include_original = field.number != 0; return true;
    default: return (field.tag & 7) != kGroupEnd;
      // clang-format on
  }
}

void note_last_field(std::uint32_t tag, std::size_t bytes, Envelope& envelope) {
  if ((tag == kEpochTag || tag == kStampTag || tag == kRetainedMarkTag) && bytes <= UINT8_MAX)
    envelope.trailer_bytes = bytes;
}

}  // namespace

const char* detail::scan_rare_field(const char* at, const char* end, Envelope& envelope) {
  WireField field;
  const char* const start = std::exchange(at, read_field(at, end, field));
  if (at == end) note_last_field(field.tag, end - start, envelope);
  return at != nullptr && field.tag != number_tag(4) && field.tag != bytes_tag(20) && store_field(field, envelope)
             ? at
             : nullptr;
}

bool read_number_field(std::string_view message, std::uint32_t number, std::uint64_t& value) {
  bool found = false;
  const char* const end = message.data() + message.size();
  for (const char* at = message.data(); at != end;) {
    WireField field;
    at = read_field(at, end, field);
    if (at == nullptr || (field.tag & 7) == kGroupEnd) return false;
    if (field.tag != number_tag(number)) continue;
    value = field.number;
    found = true;
  }
  return found;
}

EnvelopeParser::EnvelopeParser() : parsed_(std::make_unique<multiplexer::MultiplexerMessage>()) {}
EnvelopeParser::~EnvelopeParser() = default;

bool EnvelopeParser::parse(std::string_view body, Envelope& envelope) {
  envelope = {};
  parsed_->Clear();
  bool has_type = false;
  const char* const end = body.data() + body.size();
  for (const char* at = body.data(); at != end;) {
    WireField field;
    const char* const start = std::exchange(at, read_field(at, end, field));
    if (at == nullptr || !store_field(field, envelope)) return false;
    if (at == end) note_last_field(field.tag, end - start, envelope);
    if (field.tag == bytes_tag(20) && !add_override_rule({start, at}, envelope)) return false;
    if (field.tag == number_tag(4)) {
      envelope.type = static_cast<std::uint32_t>(field.number);
      has_type = true;
    }
  }
  return has_type;
}

bool EnvelopeParser::add_override_rule(std::string_view field, Envelope& envelope) {
  envelope.has_override_rules = true;
  if (parsed_->override_rrules().size() == static_cast<int>(kMaxOverrideRules) ||
      field.size() > kMaxOverrideRuleBytes) {
    envelope.override_rules_over_limit = true;
    return true;
  }
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const std::uint8_t*>(field.data()),
                                               static_cast<int>(field.size()));
  return parsed_->MergePartialFromCodedStream(&input);
}

[[gnu::flatten]] std::size_t envelope_bytes(const Envelope& envelope) {
  std::size_t size = 0;
  visit_written_fields(
      envelope, [&](std::uint32_t field, std::uint64_t value) { size += number_field_bytes(field, value); },
      [&](std::uint32_t field, std::string_view bytes) { size += bytes_field_bytes(field, bytes.size()); });
  return size;
}

[[gnu::flatten]] char* write_envelope(char* at, const Envelope& envelope) {
  visit_written_fields(
      envelope,
      [&](std::uint32_t field, std::uint64_t value) {
        at = write_id_or_number(write_varint(at, number_tag(field)), value);
      },
      [&](std::uint32_t field, std::string_view bytes) { at = write_bytes_field(at, field, bytes); });
  return at;
}

}  // namespace mx::proto
