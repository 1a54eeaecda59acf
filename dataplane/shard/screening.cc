#include "dataplane/shard/screening.h"

#include "dataplane/routing/recipients.h"
#include "dataplane/shard/snapshots.h"
#include "proto/batch.h"
#include "proto/ring_memory.h"

namespace mx::dataplane {
namespace {

// Read afresh: the turn may have begun before the peer asked.
std::uint64_t clock_us(const ShardContext& context) {
  return context.shared.clock.now().time_since_epoch() / std::chrono::microseconds(1);
}

}  // namespace

void Screening::take_welcome(Connection& connection, const proto::Envelope& welcome) {
  using multiplexer::WelcomeMessage;
  connection.state = Connection::State::kAdmitting;
  connection.heard_since_heartbeat = true;
  // Queued now, so that it is first whatever other shards route here before this one hears of the admission.
  char payload[12 * (2 + proto::kMaxVarintBytes) + sizeof(sockaddr_un) + proto::kRingSecretBytes +
               proto::kRingProofBytes];
  char* at = proto::write_number_field(payload, WelcomeMessage::kTypeFieldNumber, proto::peer_type::kMultiplexer);
  at = proto::write_number_field(at, WelcomeMessage::kIdFieldNumber, context_.settings.broker_id);
  at = proto::write_number_field(at, WelcomeMessage::kOffersFlowControlFieldNumber, 1);
  at = proto::write_number_field(at, WelcomeMessage::kClockUsFieldNumber, clock_us(context_));
  at = proto::write_number_field(at, WelcomeMessage::kTakesMarkersFieldNumber, 1);
  at = proto::write_number_field(at, WelcomeMessage::kNamesRecipientsFieldNumber, 1);
  at = proto::write_number_field(at, WelcomeMessage::kReturnsFieldNumber, 1);
  if (const Duration age = context_.now - started_at_; age < std::chrono::minutes(1))
    at = proto::write_number_field(at, WelcomeMessage::kAgeMsFieldNumber, age / std::chrono::milliseconds(1));
  if (context_.shared.has_served_new_peers)
    at = proto::write_number_field(at, WelcomeMessage::kHasServedOthersFieldNumber, 1);
  // The secret leaves only once the peer is admitted.
  std::uint64_t layout = 0;
  proto::read_number_field(welcome.message, WelcomeMessage::kRingLayoutFieldNumber, layout);
  if (const auto offer = layout == proto::kRingLayoutVersion ? context_.transport.offer_rings(connection.handle.stream)
                                                             : std::nullopt) {
    at = proto::write_bytes_field(at, WelcomeMessage::kRingSocketFieldNumber, offer->socket);
    at = proto::write_bytes_field(at, WelcomeMessage::kRingSecretFieldNumber, offer->secret);
    at = proto::write_bytes_field(at, WelcomeMessage::kRingProofFieldNumber, offer->proof);
  }
  proto::Envelope own = context_.own_envelope(proto::message_type::kWelcome);
  own.message = {payload, at};
  std::uint64_t wants_freshness = 0;
  proto::read_number_field(welcome.message, WelcomeMessage::kWantsFreshnessFieldNumber, wants_freshness);
  connection.wants_freshness = wants_freshness != 0;
  std::string longer;
  if (connection.wants_freshness && context_.rules->has_had_keyed_types()) {
    std::uint64_t type = 0;
    proto::read_number_field(welcome.message, WelcomeMessage::kTypeFieldNumber, type);
    WelcomeMessage more;
    *more.mutable_freshness() =
        freshness_for(*context_.rules, context_.rules->find_peer_type(static_cast<std::uint32_t>(type)));
    own.message = longer = std::string(own.message) + more.SerializePartialAsString();
  }
  writer_.enqueue_own(connection, own);
  ask_control(connection, welcome);
}

bool Screening::admits_unusual(Connection& connection, const Incoming& incoming) {
  using namespace proto::message_type;
  const proto::Envelope& message = incoming.message;
  if (message.type == kHeartbeat && message.to == 0) {
    if (!message.message.empty()) answer_clock_probe(connection, message.message);
    return false;
  }
  count(connection, incoming.type.index, 1, incoming.frame.bytes.size());
  if (message.has_batch && throttle_.limits(connection))
    throttle_.charge_records(connection, proto::records_in(message) - 1);

  if (context_.phase >= Phase::kUnrouted) {
    if (message.type == kFlowControl && message.to == 0) {
      writer_.set_paused(connection, false);
    } else if (message.type != kLeavingDone && message.type != kMarker && message.type != kMarkerStatus) {
      refuse(incoming, DropReason::kClosing, false);
    }
    return false;
  }
  return is_permitted(connection, incoming) && !(message.type <= kLastReserved && take_request(connection, incoming));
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
    if (!connection.returns) context_.shared.has_served_new_peers = true;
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
bool Screening::take_request(Connection& connection, const Incoming& incoming) {
  using namespace proto::message_type;
  const proto::Envelope& message = incoming.message;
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
    case kMarker:
      pass_marker(connection, incoming);
      return true;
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

// Not while its socket is full: the answer would be late, and a peer that never reads could pile them up.
void Screening::answer_clock_probe(Connection& connection, std::string_view probe) {
  using multiplexer::ClockProbe;
  constexpr std::size_t kMostBytes = 2 * (1 + proto::kMaxVarintBytes);
  std::uint64_t asked_at = 0;
  if (connection.heartbeat_ms == 0 || connection.blocked || probe.size() > kMostBytes ||
      !proto::read_number_field(probe, ClockProbe::kAskedAtFieldNumber, asked_at)) {
    return;
  }
  char payload[kMostBytes];
  char* at = proto::write_number_field(payload, ClockProbe::kAskedAtFieldNumber, asked_at);
  at = proto::write_number_field(at, ClockProbe::kClockUsFieldNumber, clock_us(context_));
  proto::Envelope answer = context_.own_envelope(proto::message_type::kHeartbeat);
  answer.message = {payload, at};
  writer_.enqueue_own(connection, answer);
}

void Screening::pass_marker(Connection& connection, const Incoming& incoming) {
  constexpr std::size_t kMostBytes = 64 + sizeof(std::uint64_t) * proto::kMaxMarkerAddressees;
  const proto::Envelope& message = incoming.message;
  multiplexer::Marker marker;
  if (incoming.frame.bytes.size() > 2 * kMostBytes || message.message.size() > kMostBytes || message.has_batch ||
      message.sender != connection.peer_id ||
      !marker.ParseFromArray(message.message.data(), static_cast<int>(message.message.size()))) {
    return refuse(incoming, DropReason::kProtocolError, false);
  }
  if (connection.peer == nullptr || !has_room(connection.peer->queue.urgent_room)) {
    return refuse(incoming, DropReason::kQueueFull, false);  // the answer would find none
  }
  std::vector<TypeIndex> types;
  for (TypeIndex type = 0; type < connection.sent_types.bound(); ++type) {
    if (connection.sent_types.contains(type)) types.push_back(type);
  }
  const Decision& decision = router_.route_marker(
      message, types, {marker.addressees().data(), static_cast<std::size_t>(marker.addressees_size())});
  multiplexer::MarkerStatus status;
  status.set_number(marker.number());
  for (const Peer* const peer : decision.recipients) status.add_consumers(peer->id);
  forwarder_.forward(incoming.frame, message, decision);
  const std::string payload = status.SerializeAsString();
  proto::Envelope answer = context_.own_envelope(proto::message_type::kMarkerStatus, connection.peer_id);
  answer.message = payload;
  writer_.enqueue_own(connection, answer);
}

void Screening::name_recipients(Connection& connection, const Incoming& incoming, const Decision& decision) {
  const proto::Envelope& message = incoming.message;
  if (connection.peer == nullptr || !connection.peer->wants_recipients || message.to != 0 ||
      !has_room(connection.peer->queue.urgent_room)) {
    return;
  }
  const bool was_told = connection.told_go_to_one.contains(incoming.type.index);
  std::string payload;
  if (message.has_override_rules) {
    payload = recipients_of(decision, {}, *context_.rules).SerializeAsString();
    if (payload.empty()) return;
  } else if (goes_to_one(incoming.type)) {
    if (was_told) return;
    connection.told_go_to_one.insert(incoming.type.index);
    multiplexer::Recipients one;
    one.set_one_of_type(message.type);
    payload = one.SerializeAsString();
  } else {
    payload = recipients_of(decision, incoming.type.rules, *context_.rules).SerializeAsString();
    if (payload.empty()) return;
    if (was_told) connection.told_go_to_one = {};  // the rules have changed
  }
  proto::Envelope notice = context_.own_envelope(proto::message_type::kRecipients, connection.peer_id);
  notice.references = message.id;
  notice.message = payload;
  writer_.enqueue_own(connection, notice);
}

void Screening::ask_control(Connection& connection, const proto::Envelope& request) {
  const bool too_large = request.message.size() + request.workflow.size() > proto::kMaxControlBytes;
  context_.tell_control(Requested{connections_.hold(connection), request.type, request.id,
                                  std::string(too_large ? "" : request.workflow),
                                  std::string(too_large ? "" : request.message), too_large});
}

}  // namespace mx::dataplane
