#include "proto/batch.h"

#include <algorithm>

#include "proto/wire_field.h"

namespace mx::proto {

bool split_batch(std::string_view batch, std::vector<std::string_view>& records) {
  records.clear();
  const char* const end = batch.data() + batch.size();
  for (const char* at = batch.data(); at != end;) {
    if (*at == static_cast<char>(bytes_tag(1))) [[likely]] {
      std::string_view record;
      at = detail::read_bytes(at + 1, end, record);
      if (at == nullptr || records.size() == kMaxBatchRecords) return false;
      records.emplace_back(record.data(), record.size());
      continue;
    }
    WireField field;
    at = read_field(at, end, field);
    if (at == nullptr || (field.tag & 7) == kGroupEnd) return false;
    if (field.tag != bytes_tag(1)) continue;
    if (records.size() == kMaxBatchRecords) return false;
    records.push_back(field.bytes);
  }
  return true;
}

std::uint64_t records_in(const Envelope& message) {
  std::uint64_t records = 0;
  for (const char* at = message.batch.begin(); at != message.batch.end();) {
    WireField field;
    at = read_field(at, message.batch.end(), field);
    if (at == nullptr) break;
    records += field.tag == bytes_tag(1) ? 1 : 0;
  }
  return std::max<std::uint64_t>(records, 1);
}

std::optional<LastRecord> last_record_of(std::string_view body, const Envelope& batch, EnvelopeParser& parser,
                                         std::uint64_t broker_id) {
  LastRecord last;
  for (const char* at = batch.batch.begin(); at != batch.batch.end();) {
    WireField field;
    at = read_field(at, batch.batch.end(), field);
    if (at == nullptr || (field.tag & 7) == kGroupEnd) return std::nullopt;
    if (field.tag == bytes_tag(1)) last.record = field.bytes;
  }
  if (!parser.read(last.record, last.envelope) || !belongs_in_batch(last.envelope, batch) ||
      last.envelope.sender == broker_id)
    return std::nullopt;
  const std::string_view trailer = body.substr(body.size() - batch.trailer_bytes);
  std::uint64_t tag = 0;
  if (read_varint(trailer.begin(), trailer.end(), tag) != nullptr && tag == kEpochTag) last.epoch = trailer;
  return last;
}

bool belongs_in_batch(const Envelope& record, const Envelope& batch) {
  return record.type == batch.type && record.has_key == batch.has_key && record.key == batch.key && record.to == 0 &&
         record.references == 0 && !record.has_batch && !record.has_override_rules && !record.report_delivery_error;
}

}  // namespace mx::proto
