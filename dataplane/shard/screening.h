// What every message passes before the router sees it: counting, permission, and the requests that are for the broker
// itself. Shard thread.
#pragma once

#include "dataplane/routing/router.h"
#include "dataplane/shard/forwarder.h"
#include "dataplane/shard/throttle.h"
#include "proto/reserved.h"

namespace mx::dataplane {

// One frame whose checksum and envelope are good.
struct Incoming {
  const Run& frame;
  const proto::Envelope& message;
  const MessageType& type;
};

class Screening {
 public:
  Screening(ShardContext& context, Connections& connections, Writer& writer, Router& router, Forwarder& forwarder,
            Throttle& throttle)
      : context_(context),
        connections_(connections),
        writer_(writer),
        router_(router),
        forwarder_(forwarder),
        throttle_(throttle) {}

  // Returns whether the message is the router's. The answer depends on nothing that can differ between a leader and its
  // followers, so for those count() is all that is left.
  bool admits(Connection& connection, const Incoming& incoming) {
    const proto::Envelope& message = incoming.message;
    connection.heard_since_heartbeat = true;
    const bool is_ordinary = message.type > proto::message_type::kLastReserved && context_.phase < Phase::kUnrouted &&
                             message.sender == connection.peer_id && !message.has_batch &&
                             !message.override_rules_over_limit && connection.sent_types.contains(incoming.type.index);
    if (!is_ordinary) return admits_unusual(connection, incoming);
    count(connection, incoming.type.index, 1, incoming.frame.bytes.size());
    return true;
  }

  // Every frame that counts as received passes here, alone or in a run.
  void count(Connection& connection, TypeIndex type, std::uint64_t frames, std::uint64_t bytes) {
    Traffic& traffic = context_.counters.received_by_type[type];
    traffic.messages.add(frames);
    traffic.bytes.add(bytes);
    context_.counters.received_messages.add(frames);
    connection.received_messages += frames;
    connection.received_bytes += bytes;
  }

  // For a confirmed batch, before it is forwarded: no confirmation that comes this way is then ahead of the names.
  void name_recipients(Connection& connection, const Incoming& incoming, const Decision& decision);

  // A connection's first message. Answers it, and holds the connection until the control thread has judged.
  void take_welcome(Connection& connection, const proto::Envelope& welcome);

 private:
  bool admits_unusual(Connection& connection, const Incoming& incoming);
  bool is_permitted(Connection& connection, const Incoming& incoming);
  bool batch_is_senders_own(const proto::Envelope& batch);
  bool take_request(Connection& connection, const Incoming& incoming);
  void answer_clock_probe(Connection& connection, std::string_view probe);
  void pass_marker(Connection& connection, const Incoming& incoming);
  void ask_control(Connection& connection, const proto::Envelope& request);
  void refuse(const Incoming& incoming, DropReason reason, bool reports);

  ShardContext& context_;
  Connections& connections_;
  Writer& writer_;
  Router& router_;
  Forwarder& forwarder_;
  Throttle& throttle_;
  const Instant started_at_ = context_.now;
  std::vector<std::string_view> batch_records_;
};

}  // namespace mx::dataplane
