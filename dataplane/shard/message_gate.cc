#include "dataplane/shard/message_gate.h"

#include "proto/reserved.h"

namespace mx::dataplane {

// What is meant for the broker itself makes no record, so an operator can still ask about the recording, or end it.
bool MessageGate::waits_for_recording(Connection& sender, const proto::Envelope& message) {
  using namespace proto::message_type;
  const bool is_for_broker = message.type == kHeartbeat || message.type == kFlowControl ||
                             message.type == kPeerControl || message.type == kRulesControl ||
                             message.type == kRecordingControl;
  const bool is_plain = message.to == 0 && !message.has_key && !message.has_override_rules;
  if (is_for_broker && is_plain && (message.sender == sender.peer_id || message.type == kHeartbeat)) return false;
  recording_.hold(sender);
  return true;
}

bool MessageGate::wait_for_search(Connection& sender) {
  searching_.push_back(connections_.hold(sender));
  return false;
}

bool MessageGate::advance_searches() {
  constexpr std::size_t kMostThatKeepTheirCandidates = 8;
  keys_.start_turn();
  if (searching_.empty()) return false;
  MatchAllowance allowance(context_.shared.clock, KeyLookup::kTimeInATurn);
  while (!searching_.empty() && !allowance.used_up()) {
    const ConnectionHandle handle = searching_.front();
    searching_.pop_front();
    Connection* const sender = connections_.find(handle);
    if (sender == nullptr) continue;
    if (context_.phase >= Phase::kUnrouted ||
        keys_.advance(*sender->pending_key, allowance, searching_.size() >= kMostThatKeepTheirCandidates)) {
      connections_.release(handle);
    } else {
      searching_.push_back(handle);
    }
    allowance.note_slow_work();
  }
  return true;
}

}  // namespace mx::dataplane
