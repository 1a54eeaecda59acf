#include "dataplane/shard/record_buffer.h"

#include <algorithm>

namespace mx::dataplane {

void RecordBuffer::configure(const SetRecording& setting, ChangeNumber change) {
  hand_over_with_losses();
  setting_ = setting;
  change_ = change;
  // The first to go on may use up all the room, so each is first in turn.
  if (!held_.empty()) std::rotate(held_.begin(), held_.begin() + 1, held_.end());
  connections_.release_all(held_);
}

void RecordBuffer::hold(Connection& sender) {
  if (held_.empty()) send_to_control(true);
  held_.push_back(connections_.hold(sender));
}

void RecordBuffer::add(const proto::Envelope& message, const Outcome& outcome) {
  constexpr std::size_t kHandOverBytes = 256 * proto::kKiB;
  if (!holds_senders() && context_.shared.records.exceeded()) {
    hand_over();
    ++batch_.lost_before;
    return context_.counters.recording_dropped.add();
  }

  const std::string_view whole_payload = message.has_batch ? message.batch : message.message;
  const std::string_view payload = whole_payload.substr(0, setting_.payload_limit_bytes);
  RecordBatch::Message kept{.id = message.id,
                            .sender = message.sender,
                            .to = message.to,
                            .references = message.references,
                            .type = message.type,
                            .workflow_bytes = static_cast<std::uint32_t>(message.workflow.size()),
                            .payload_bytes = static_cast<std::uint32_t>(payload.size()),
                            .key_bytes = static_cast<std::uint32_t>(message.key.size()),
                            .has_key = message.has_key,
                            .is_batch = message.has_batch,
                            .is_truncated = payload.size() < whole_payload.size()};
  if (!repeats_last_message(kept, message.workflow, payload, message.key)) {
    if (batch_.memory_bytes() >= kHandOverBytes) send_to_control();
    if (batch_.records.empty()) batch_.timestamp_us = context_.shared.clock.microseconds_since_1970();
    kept.text_offset = batch_.texts.size();
    batch_.messages.push_back(kept);
    batch_.texts.reserve(kept.text_offset + message.workflow.size() + payload.size() + message.key.size());
    batch_.texts.append(message.workflow).append(payload).append(message.key);
  }
  batch_.records.push_back({batch_.messages.size() - 1, outcome});
}

bool RecordBuffer::repeats_last_message(RecordBatch::Message message, std::string_view workflow,
                                        std::string_view payload, std::string_view key) const {
  if (batch_.messages.empty()) return false;
  const RecordBatch::Message& last = batch_.messages.back();
  message.text_offset = last.text_offset;
  return message == last && workflow == batch_.workflow(last) && payload == batch_.payload(last) &&
         key == batch_.key(last);
}

void RecordBuffer::send_to_control(bool senders_wait) {
  if (batch_.records.empty()) batch_.timestamp_us = context_.shared.clock.microseconds_since_1970();
  batch_.credit = context_.shared.records.borrow(batch_.memory_bytes());
  context_.tell_control(Recorded{change_, std::make_shared<RecordBatch>(std::exchange(batch_, {})), senders_wait});
}

}  // namespace mx::dataplane
