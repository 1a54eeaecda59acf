#include "proto/batch.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "proto/bounds.h"

namespace mx::proto {

bool split_batch(std::string_view batch, std::vector<std::string_view>& records) {
  records.clear();
  const char* const end = batch.data() + batch.size();
  for (const char* at = batch.data(); at != end;) {
    std::uint64_t tag = 0;
    at = read_varint(at, end, tag);
    if (at == nullptr || tag > UINT32_MAX) return false;
    if (tag == bytes_tag(1)) {
      if (records.size() == kMaxBatchRecords) return false;
      at = detail::read_bytes(at, end, records.emplace_back());
      if (at == nullptr) return false;
    } else {
      google::protobuf::io::CodedInputStream rest(reinterpret_cast<const std::uint8_t*>(at),
                                                  static_cast<int>(end - at));
      if (!google::protobuf::internal::WireFormatLite::SkipField(&rest, static_cast<std::uint32_t>(tag))) return false;
      at += rest.CurrentPosition();
    }
  }
  return true;
}

bool belongs_in_batch(const Envelope& record, const Envelope& batch) {
  return record.type == batch.type && record.has_key == batch.has_key && record.key == batch.key && record.to == 0 &&
         record.references == 0 && !record.has_batch && !record.has_override_rules && !record.report_delivery_error;
}

}  // namespace mx::proto
