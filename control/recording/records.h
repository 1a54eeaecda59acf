// Works on a run of length-prefixed Records that the broker itself wrote. Any thread.
#pragma once

#include <string>
#include <string_view>

#include "dataplane/shard/record_batch.h"
#include "proto/varint.h"

namespace mx::control {

// The most that fits in `limit_bytes`, in whole records.
struct WholeRecords {
  std::size_t bytes = 0;
  std::uint64_t count = 0;
};
WholeRecords whole_records_within(std::string_view records, std::size_t limit_bytes);

void append_routed(std::string& records, const dataplane::RecordBatch& batch,
                   const dataplane::RecordBatch::Record& record, std::size_t payload_limit_bytes);

// Records that are missing, and when the first of them was.
struct Gap {
  void add(const Gap& later) {
    if (records == 0) timestamp_us = later.timestamp_us;
    records += later.records;
  }

  std::uint64_t records = 0;
  std::uint64_t timestamp_us = 0;
};

// Takes the first record off `records`, and returns it without its length.
inline std::string_view take_record(std::string_view& records) {
  std::uint64_t size = 0;
  const char* const start = proto::read_varint(records.data(), records.data() + records.size(), size);
  records.remove_prefix(start + size - records.data());
  return {start, size};
}

}  // namespace mx::control
