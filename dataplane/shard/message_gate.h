// Holds a sender ahead of a message that cannot be routed yet: its key takes long to match, or --record is behind.
// The message stays unread, and is asked about again when the sender goes on. Shard thread.
#pragma once

#include <deque>

#include "dataplane/routing/router.h"
#include "dataplane/shard/record_buffer.h"

namespace mx::dataplane {

class MessageGate {
 public:
  MessageGate(ShardContext& context, Connections& connections, RecordBuffer& recording, Router& router, KeyLookup& keys)
      : context_(context), connections_(connections), recording_(recording), router_(router), keys_(keys) {}

  // Only a message that has passed may be routed, and it must be the next.
  bool passes(Connection& sender, const proto::Envelope& message, const MessageType& type) {
    if (recording_.is_behind() && waits_for_recording(sender, message)) [[unlikely]] {
      return false;
    }
    return !message.has_key || context_.phase >= Phase::kUnrouted ||
           router_.find_subscribers_ahead(message, type, sender.pending_key) || wait_for_search(sender);
  }

  // Once a turn: gives the unfinished searches their time. Returns whether there was any.
  bool advance_searches();

 private:
  bool waits_for_recording(Connection& sender, const proto::Envelope& message);
  bool wait_for_search(Connection& sender);

  ShardContext& context_;
  Connections& connections_;
  RecordBuffer& recording_;
  Router& router_;
  KeyLookup& keys_;
  std::deque<ConnectionHandle> searching_;  // held, the next to get time first
};

}  // namespace mx::dataplane
