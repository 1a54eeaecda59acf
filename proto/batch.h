// Splits a MessageBatch into its records without copying them. Any thread.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "proto/envelope.h"

namespace mx::proto {

// Replaces `records` with views into `batch`. False when it does not parse or holds more than kMaxBatchRecords.
bool split_batch(std::string_view batch, std::vector<std::string_view>& records);

// 1 for a message that is no batch. Of a batch, as many as parse, and one at least.
std::uint64_t records_in(const Envelope& message);

// The last record of a batch as a message of its own: `record`, then `epoch`, which is the batch's if it has one.
struct LastRecord {
  std::string_view record;
  std::string_view epoch;
  Envelope envelope;  // read from `record`
};
// Nothing when the batch does not parse, or that record does not belong in it or poses as the broker's. `batch` was
// read from `body`.
std::optional<LastRecord> last_record_of(std::string_view body, const Envelope& batch, EnvelopeParser& parser,
                                         std::uint64_t broker_id);

// Whether `record` may travel in `batch`: a plain event of the batch's type and key.
bool belongs_in_batch(const Envelope& record, const Envelope& batch);

}  // namespace mx::proto
