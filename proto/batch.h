// Splits a MessageBatch into its records without copying them. Any thread.
#pragma once

#include <string_view>
#include <vector>

#include "proto/envelope.h"

namespace mx::proto {

// Replaces `records` with views into `batch`. False when it does not parse or holds more than kMaxBatchRecords.
bool split_batch(std::string_view batch, std::vector<std::string_view>& records);

// Whether `record` may travel in `batch`: a plain event of the batch's type and key.
bool belongs_in_batch(const Envelope& record, const Envelope& batch);

}  // namespace mx::proto
