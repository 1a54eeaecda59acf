#include "dataplane/shard/screening.h"

#include "proto/batch.h"

namespace mx::dataplane {

void Screening::take_welcome(Connection& connection, const proto::Envelope& welcome) {
  using multiplexer::WelcomeMessage;
  connection.state = Connection::State::kAdmitting;
  connection.heard_since_heartbeat = true;
  // Queued now, so that it is first whatever other shards route here before this one hears of the admission.
  char payload[3 * (2 + proto::kMaxVarintBytes)];
  char* at = proto::write_number_field(payload, WelcomeMessage::kTypeFieldNumber, proto::peer_type::kMultiplexer);
  at = proto::write_number_field(at, WelcomeMessage::kIdFieldNumber, context_.settings.broker_id);
  at = proto::write_number_field(at, WelcomeMessage::kOffersFlowControlFieldNumber, 1);
  proto::Envelope own = context_.own_envelope(proto::message_type::kWelcome);
  own.message = {payload, at};
  writer_.enqueue_own(connection, own);
  ask_control(connection, welcome);
}

bool Screening::admits_unusual(Connection& connection, const Incoming& incoming) {
  using namespace proto::message_type;
  const proto::Envelope& message = incoming.message;
  if (message.type == kHeartbeat && message.to == 0) return false;
  count(connection, incoming.type.index, 1, incoming.frame.bytes.size());

  if (context_.phase >= Phase::kUnrouted) {
    if (message.type == kFlowControl && message.to == 0) {
      writer_.set_paused(connection, false);
    } else if (message.type != kLeavingDone) {
      refuse(incoming, DropReason::kClosing, false);
    }
    return false;
  }
  return is_permitted(connection, incoming) && !(message.type <= kLastReserved && take_request(connection, message));
}

void Screening::refuse(const Incoming& incoming, DropReason reason, bool reports) {
  forwarder_.forward(incoming.frame, incoming.message,
                     router_.refuse(incoming.message, incoming.type, reason, reports));
}

// Counts and reports what it does not permit.
bool Screening::is_permitted(Connection& connection, const Incoming& incoming) {
  const proto::Envelope& message = incoming.message;
  const bool is_forged = message.sender == context_.settings.broker_id;
  if (is_forged || message.override_rules_over_limit) [[unlikely]] {
    refuse(incoming, DropReason::kProtocolError, !is_forged);
    return false;
  }
  if (context_.rules->enforces_access()) {
    const bool is_own = message.sender == connection.peer_id;
    const PeerType& sender = context_.rules->peer_types()[connection.peer_type];
    if (!is_own || (sender.confined && !sender.allows_sending(incoming.type)) ||
        (message.has_batch && !batch_is_senders_own(message))) {
      refuse(incoming, DropReason::kForbidden, is_own);  // a report would go to the one it poses as
      return false;
    }
  }
  // The set also tells a reload which rights the connection has used.
  if (message.type > proto::message_type::kLastReserved && !connection.sent_types.contains(incoming.type.index)) {
    if (!context_.rules->peer_types()[connection.peer_type].allows_sending(incoming.type)) {
      refuse(incoming, DropReason::kForbidden, true);
      return false;
    }
    connection.sent_types.insert(incoming.type.index);
  }
  return true;
}

// Receivers hand records to their programs as they are, so a record must not do what its frame may not.
bool Screening::batch_is_senders_own(const proto::Envelope& batch) {
  return proto::split_batch(batch.batch, batch_records_) &&
         std::all_of(batch_records_.begin(), batch_records_.end(), [&](std::string_view body) {
           proto::Envelope record;
           return context_.spare_parser.read(body, record) && record.sender == batch.sender &&
                  record.type == batch.type;
         });
}

// Returns false for what is the router's.
bool Screening::take_request(Connection& connection, const proto::Envelope& message) {
  using namespace proto::message_type;
  if (message.to != 0 || message.key.size() > proto::kMaxKeyBytes || message.has_override_rules) return false;
  switch (message.type) {
    case kPeerControl:
    case kRulesControl:
    case kRecordingControl:
      if (connection.takes_output()) ask_control(connection, message);
      return true;
    case kFlowControl: {
      std::uint64_t paused = 0;
      proto::read_number_field(message.message, multiplexer::FlowControl::kPausedFieldNumber, paused);
      writer_.set_paused(connection, paused != 0);
      forwarder_.yield_if_turn_is_long();
      return true;
    }
    case kLeavingDone:
      if (!connection.understands_leaving) return false;
      if (context_.phase == Phase::kLeaving) {
        connection.understands_leaving = false;  // once is enough, and keeps the notices bounded
        context_.tell_control(LeavingDone{connection.handle});
      }
      return true;
    default:
      return false;
  }
}

void Screening::ask_control(Connection& connection, const proto::Envelope& request) {
  const bool too_large = request.message.size() + request.workflow.size() > proto::kMaxControlBytes;
  context_.tell_control(Requested{connections_.hold(connection), request.type, request.id,
                                  std::string(too_large ? "" : request.workflow),
                                  std::string(too_large ? "" : request.message), too_large});
}

}  // namespace mx::dataplane
