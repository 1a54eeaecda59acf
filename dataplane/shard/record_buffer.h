// Collects a turn's routing decisions for the control thread's recordings and taps. Shard thread.
#pragma once

#include "dataplane/shard/connections.h"
#include "dataplane/shard/record_batch.h"

namespace mx::dataplane {

// When SharedState::records runs short, senders wait if the setting says so. Otherwise records are dropped, and the
// next batch says how many.
class RecordBuffer {
 public:
  using Outcome = RecordBatch::Outcome;

  RecordBuffer(ShardContext& context, Connections& connections) : context_(context), connections_(connections) {}

  // Also lets the senders go on.
  void configure(const SetRecording& setting, ChangeNumber change);
  bool on() const { return setting_.on; }

  // Whether the next message must wait, and its sender be given to hold().
  bool is_behind() const {
    return holds_senders() && context_.shared.records.used_bytes() > SharedState::kRecordsHoldFromBytes;
  }
  void hold(Connection& sender);

  void add(const proto::Envelope& message, const Outcome& outcome);

  // A bare count of losses waits for room, so that what the control thread has not taken stays bounded.
  void hand_over() {
    if (!batch_.records.empty() || (batch_.lost_before > 0 && !context_.shared.records.exceeded())) send_to_control();
  }
  void hand_over_with_losses() {
    if (!batch_.records.empty() || batch_.lost_before > 0) send_to_control();
  }

 private:
  // Once routing has ended no hold stops a sender.
  bool holds_senders() const { return setting_.holds_senders && context_.phase < Phase::kUnrouted; }
  bool repeats_last_message(RecordBatch::Message message, std::string_view workflow, std::string_view payload,
                            std::string_view key) const;
  void send_to_control(bool senders_wait = false);

  ShardContext& context_;
  Connections& connections_;
  SetRecording setting_;
  ChangeNumber change_ = 0;
  RecordBatch batch_;
  std::vector<ConnectionHandle> held_;
};

}  // namespace mx::dataplane
