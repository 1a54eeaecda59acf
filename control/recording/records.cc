#include "control/recording/records.h"

#include "multiplexer/Recording.pb.h"
#include "proto/envelope.h"

namespace mx::control {
namespace {

using dataplane::DropReason;
using dataplane::RecordBatch;

multiplexer::RoutedMessage::Disposition disposition_of(std::optional<DropReason> drop) {
  using multiplexer::RoutedMessage;
  if (!drop) return RoutedMessage::DELIVERED;
  switch (*drop) {
    case DropReason::kNoReceiver:
    case DropReason::kNotConnected:
      return RoutedMessage::NO_RECIPIENT;
    case DropReason::kUnknownType:
      return RoutedMessage::UNKNOWN_TYPE;
    case DropReason::kNoRule:
      return RoutedMessage::NO_RULE;
    case DropReason::kAllFull:
    case DropReason::kQueueFull:
      return RoutedMessage::QUEUE_FULL;
    case DropReason::kKeyNotTaken:
      return RoutedMessage::KEY_NOT_TAKEN;
    default:
      return RoutedMessage::NOT_ACCEPTED;
  }
}

// The fields of a RoutedMessage.
template <typename Number, typename Bytes>
void visit_routed_fields(const RecordBatch& batch, const RecordBatch::Record& record, std::size_t limit_bytes,
                         Number number, Bytes bytes) {
  const RecordBatch::Message& message = batch.messages[record.message];
  const RecordBatch::Outcome& outcome = record.outcome;
  number(1, message.id);
  number(2, message.sender);
  if (message.to != 0) number(3, message.to);
  if (message.references != 0) number(4, message.references);
  number(5, message.type);
  if (message.workflow_bytes != 0) bytes(6, batch.workflow(message));
  number(7, outcome.from_peer_type);
  number(8, outcome.recipient);
  number(9, outcome.recipient_peer_type);
  number(10, disposition_of(outcome.drop));
  if (outcome.reported) number(11, 1);
  bytes(12, batch.payload(message).substr(0, limit_bytes));
  if (message.is_truncated || message.payload_bytes > limit_bytes) number(13, 1);
  if (message.has_key) bytes(14, batch.key(message));
  if (message.is_batch) number(15, 1);
  if (outcome.in_snapshot) number(1000, 1);
}

}  // namespace

void append_routed(std::string& records, const RecordBatch& batch, const RecordBatch::Record& record,
                   std::size_t payload_limit_bytes) {
  constexpr std::uint32_t kTimestamp = multiplexer::Record::kTimestampUsFieldNumber;
  constexpr std::uint32_t kRouted = multiplexer::Record::kRoutedFieldNumber;
  std::size_t routed_bytes = 0;
  visit_routed_fields(
      batch, record, payload_limit_bytes,
      [&](std::uint32_t field, std::uint64_t value) { routed_bytes += proto::number_field_bytes(field, value); },
      [&](std::uint32_t field, std::string_view bytes) {
        routed_bytes += proto::bytes_field_bytes(field, bytes.size());
      });
  const std::size_t record_bytes =
      proto::number_field_bytes(kTimestamp, batch.timestamp_us) + proto::bytes_field_bytes(kRouted, routed_bytes);

  const std::size_t offset = records.size();
  records.resize(offset + proto::varint_bytes(record_bytes) + record_bytes);
  char* at = proto::write_varint(&records[offset], record_bytes);
  at = proto::write_number_field(at, kTimestamp, batch.timestamp_us);
  at = proto::write_varint(proto::write_varint(at, proto::bytes_tag(kRouted)), routed_bytes);
  visit_routed_fields(
      batch, record, payload_limit_bytes,
      [&](std::uint32_t field, std::uint64_t value) { at = proto::write_number_field(at, field, value); },
      [&](std::uint32_t field, std::string_view bytes) { at = proto::write_bytes_field(at, field, bytes); });
}

WholeRecords whole_records_within(std::string_view records, std::size_t limit_bytes) {
  WholeRecords whole;
  for (std::string_view rest = records; !rest.empty(); ++whole.count) {
    take_record(rest);
    if (records.size() - rest.size() > limit_bytes) break;
    whole.bytes = records.size() - rest.size();
  }
  return whole;
}

}  // namespace mx::control
