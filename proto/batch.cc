#include "proto/batch.h"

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

bool belongs_in_batch(const Envelope& record, const Envelope& batch) {
  return record.type == batch.type && record.has_key == batch.has_key && record.key == batch.key && record.to == 0 &&
         record.references == 0 && !record.has_batch && !record.has_override_rules && !record.report_delivery_error;
}

}  // namespace mx::proto
