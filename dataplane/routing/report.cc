#include "dataplane/routing/report.h"

#include "proto/bounds.h"
#include "proto/frame.h"

namespace mx::dataplane {
namespace {

template <typename Number>
void visit_report_numbers(const Report& report, std::uint64_t packet_id, Number number) {
  number(1, packet_id);
  for (const std::uint32_t type : report.failed_types) number(2, type);
  if (report.failed_to != 0) number(3, report.failed_to);
  if (report.is_known_type) number(4, *report.is_known_type);
  if (report.reached_others) number(1000, 1);
}

}  // namespace

Block* write_report(BlockPool& pool, proto::Envelope envelope, const Report& report, const proto::Envelope& message,
                    std::string_view body) {
  constexpr std::uint32_t kPayload = 5;
  constexpr std::uint32_t kOriginal = 20;
  constexpr std::uint32_t kOriginalOmitted = 21;

  envelope.references = message.id;
  envelope.workflow = message.workflow;
  const auto fits = [&](std::size_t payload_bytes) {
    return proto::envelope_bytes(envelope) + proto::bytes_field_bytes(kPayload, payload_bytes) <=
           proto::kMaxMessageBytes;
  };

  std::size_t payload_bytes = 0;
  visit_report_numbers(report, message.id, [&](std::uint32_t field, std::uint64_t value) {
    payload_bytes += proto::number_field_bytes(field, value);
  });
  const std::size_t original_bytes = proto::bytes_field_bytes(kOriginal, body.size());
  const bool original_wanted = report.includes_original || message.has_batch;
  const bool has_original =
      original_wanted && !message.override_rules_over_limit && fits(payload_bytes + original_bytes);
  if (original_wanted) payload_bytes += has_original ? original_bytes : proto::number_field_bytes(kOriginalOmitted, 1);
  if (!fits(payload_bytes)) envelope.workflow = {};

  const std::size_t body_bytes = proto::envelope_bytes(envelope) + proto::bytes_field_bytes(kPayload, payload_bytes);
  Block* const block = pool.allocate(proto::kHeaderBytes + body_bytes);
  char* at = proto::write_envelope(block->data() + proto::kHeaderBytes, envelope);
  at = proto::write_varint(proto::write_varint(at, proto::bytes_tag(kPayload)), payload_bytes);
  visit_report_numbers(report, message.id, [&](std::uint32_t field, std::uint64_t value) {
    at = proto::write_number_field(at, field, value);
  });
  if (has_original) {
    proto::write_bytes_field(at, kOriginal, body);
  } else if (original_wanted) {
    proto::write_number_field(at, kOriginalOmitted, 1);
  }
  block->size = proto::kHeaderBytes + body_bytes;
  return block;
}

}  // namespace mx::dataplane
