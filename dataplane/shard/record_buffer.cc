#include "dataplane/shard/record_buffer.h"

#include "multiplexer/Recording.pb.h"

namespace mx::dataplane {
namespace {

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
void visit_routed_fields(const proto::Envelope& message, const RecordBuffer::Outcome& outcome, std::size_t limit_bytes,
                         Number number, Bytes bytes) {
  const std::string_view payload = message.has_batch ? message.batch : message.message;
  number(1, message.id);
  number(2, message.sender);
  if (message.to != 0) number(3, message.to);
  if (message.references != 0) number(4, message.references);
  number(5, message.type);
  if (!message.workflow.empty()) bytes(6, message.workflow);
  number(7, outcome.from_peer_type);
  number(8, outcome.recipient);
  number(9, outcome.recipient_peer_type);
  number(10, disposition_of(outcome.drop));
  if (outcome.reported) number(11, 1);
  bytes(12, payload.substr(0, limit_bytes));
  if (payload.size() > limit_bytes) number(13, 1);
  if (message.has_key) bytes(14, message.key);
  if (message.has_batch) number(15, 1);
}

}  // namespace

void RecordBuffer::configure(const SetRecording& setting, ChangeNumber change) {
  hand_over();
  setting_ = setting;
  change_ = change;
}

void RecordBuffer::add(const proto::Envelope& message, const Outcome& outcome) {
  constexpr std::size_t kHandOverBytes = 256 * proto::kKiB;
  constexpr std::uint32_t kTimestamp = 1;
  constexpr std::uint32_t kRouted = 4;
  if (context_.shared.records.exceeded()) return context_.counters.recording_dropped.add();
  if (count_++ == 0) timestamp_us_ = context_.shared.clock.microseconds_since_1970();

  std::size_t routed_bytes = 0;
  visit_routed_fields(
      message, outcome, setting_.payload_limit_bytes,
      [&](std::uint32_t field, std::uint64_t value) { routed_bytes += proto::number_field_bytes(field, value); },
      [&](std::uint32_t field, std::string_view bytes) {
        routed_bytes += proto::bytes_field_bytes(field, bytes.size());
      });
  const std::size_t record_bytes =
      proto::number_field_bytes(kTimestamp, timestamp_us_) + proto::bytes_field_bytes(kRouted, routed_bytes);

  const std::size_t offset = records_.size();
  records_.resize(offset + proto::varint_bytes(record_bytes) + record_bytes);
  char* at = proto::write_number_field(proto::write_varint(&records_[offset], record_bytes), kTimestamp, timestamp_us_);
  at = proto::write_varint(proto::write_varint(at, proto::bytes_tag(kRouted)), routed_bytes);
  visit_routed_fields(
      message, outcome, setting_.payload_limit_bytes,
      [&](std::uint32_t field, std::uint64_t value) { at = proto::write_number_field(at, field, value); },
      [&](std::uint32_t field, std::string_view bytes) { at = proto::write_bytes_field(at, field, bytes); });
  if (records_.size() >= kHandOverBytes) send_to_control();
}

void RecordBuffer::send_to_control() {
  std::shared_ptr<void> credit = context_.shared.records.borrow(records_.capacity() + sizeof(Notice));
  context_.tell_control(Recorded{change_, setting_.payload_limit_bytes, std::exchange(count_, 0),
                                 std::exchange(records_, {}), std::move(credit)});
}

}  // namespace mx::dataplane
