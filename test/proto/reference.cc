#include "test/proto/reference.h"

#include <algorithm>
#include <stdexcept>

#include "multiplexer/Multiplexer.pb.h"
#include "proto/batch.h"
#include "proto/bounds.h"
#include "proto/envelope_shape.h"

namespace mx::proto::testing {
namespace {

void agree(bool holds, const char* on_what) {
  if (!holds) throw std::logic_error(std::string("libprotobuf disagrees on ") + on_what);
}

bool parse_quietly(std::string_view bytes, google::protobuf::MessageLite& message) {
  return message.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size())) && message.IsInitialized();
}

void compare_written_fields(const Envelope& ours, const multiplexer::MultiplexerMessage& theirs) {
  agree(ours.id == theirs.id() && ours.sender == theirs.sender() && ours.to == theirs.to() &&
            ours.references == theirs.references() && ours.type == theirs.type(),
        "a number");
  agree(ours.message == theirs.message() && ours.workflow == theirs.workflow() && ours.key == theirs.key() &&
            ours.batch == theirs.batch(),
        "a string");
  agree(ours.has_key == theirs.has_key() && ours.has_batch == theirs.has_batch() &&
            ours.report_delivery_error == theirs.report_delivery_error() &&
            ours.include_original == theirs.include_original_packet_in_report(),
        "a flag");
}

void compare_rewritten(const Envelope& envelope) {
  std::string body(envelope_bytes(envelope), '\0');
  agree(write_envelope(body.data(), envelope) == body.data() + body.size(), "the size of what we write");
  multiplexer::MultiplexerMessage theirs;
  agree(parse_quietly(body, theirs) && theirs.SerializeAsString() == body, "what we write");
  compare_written_fields(envelope, theirs);
}

}  // namespace

Verdict compare_envelope(std::string_view body) {
  EnvelopeParser parser;
  Envelope ours;
  multiplexer::MultiplexerMessage theirs;
  const bool is_valid = parser.read(body, ours);
  if (is_valid && ours.override_rules_over_limit) return Verdict::kInvalid;  // the rules beyond it are not read
  agree(is_valid == parse_quietly(body, theirs), "whether it is valid");
  if (!is_valid) return Verdict::kInvalid;

  compare_written_fields(ours, theirs);
  agree(ours.has_confirm == !theirs.confirm().empty(), "confirm");
  agree(ours.has_override_rules == !theirs.override_rrules().empty(), "whether there are override rules");
  agree(!ours.has_override_rules ||
            std::equal(theirs.override_rrules().begin(), theirs.override_rrules().end(),
                       parser.parsed().override_rrules().begin(), parser.parsed().override_rrules().end(),
                       [](const auto& a, const auto& b) { return a.SerializeAsString() == b.SerializeAsString(); }),
        "the override rules");
  std::uint64_t sender = 0;
  agree(read_number_field(body, 2, sender) == theirs.has_sender() && sender == theirs.sender(), "one field alone");
  compare_rewritten(ours);
  Envelope scanned;
  return scan_envelope(body, scanned) ? Verdict::kScanned : Verdict::kParsed;
}

bool compare_shape(std::string_view first, std::string_view second) {
  Envelope envelope;
  EnvelopeShape shape;
  EnvelopeShape::Varying varying{};
  if (!EnvelopeParser().read(first, envelope) || envelope.override_rules_over_limit) return false;
  if (!shape.learn(first, envelope) || !shape.match(second, varying)) return false;

  multiplexer::MultiplexerMessage expected, theirs;
  agree(parse_quietly(first, expected) && parse_quietly(second, theirs), "whether a body of a known shape is valid");
  read_varint(varying.id, second.end(), envelope.id);
  expected.set_id(envelope.id);
  expected.set_message(std::string(varying.message));
  if (envelope.has_key) expected.set_key(std::string(varying.key));
  agree(expected.SerializeAsString() == theirs.SerializeAsString(), "a body of a known shape");
  return true;
}

bool compare_batch(std::string_view batch) {
  std::vector<std::string_view> ours;
  multiplexer::MessageBatch theirs;
  const bool is_valid = split_batch(batch, ours);
  agree(is_valid == (parse_quietly(batch, theirs) && theirs.message_size() <= static_cast<int>(kMaxBatchRecords)),
        "whether it is valid");
  agree(!is_valid || std::equal(ours.begin(), ours.end(), theirs.message().begin(), theirs.message().end()),
        "the records");
  return is_valid;
}

}  // namespace mx::proto::testing
