#include "control/recording/records.h"

#include "multiplexer/Recording.pb.h"
#include "proto/delimited.h"

namespace mx::control {

WholeRecords whole_records_within(std::string_view records, std::size_t limit_bytes) {
  WholeRecords whole;
  for (std::string_view rest = records; !rest.empty(); ++whole.count) {
    take_record(rest);
    if (records.size() - rest.size() > limit_bytes) break;
    whole.bytes = records.size() - rest.size();
  }
  return whole;
}

std::string cut_payloads(std::string_view records, std::size_t limit_bytes) {
  std::string result;
  multiplexer::Record record;
  while (!records.empty()) {
    const std::string_view bytes = take_record(records);
    record.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
    if (record.routed().payload().size() > limit_bytes) {
      record.mutable_routed()->mutable_payload()->resize(limit_bytes);
      record.mutable_routed()->set_truncated(true);
    }
    proto::append_delimited(result, record);
  }
  return result;
}

}  // namespace mx::control
