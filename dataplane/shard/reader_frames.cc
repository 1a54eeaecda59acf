// The reader's frames: checksum, envelope, handshake, permission and control requests.
#include "dataplane/shard/reader.h"
#include "proto/batch.h"
#include "proto/envelope_shape.h"
#include "proto/reserved.h"

namespace mx::dataplane {

const char* Reader::take_frame(Connection& connection, Run& frame, const char* end) {
  const std::string_view body = frame.body();
  proto::Envelope message;
  if (connection.state == Connection::State::kUnwelcomed) [[unlikely]] {
    take_first_frame(connection, frame);
  } else if (proto::checksum(frame.dialect, body) != proto::read_header(frame.bytes.data()).checksum) [[unlikely]] {
    fault_ = CloseReason::kBadChecksum;
  } else if (!parser_.read(body, message)) [[unlikely]] {
    fault_ = CloseReason::kBadMessage;
  } else {
    frame.is_batch = message.has_batch;
    const Incoming incoming{connection, frame, message, context_.rules->find_type(message.type)};
    if (check_message(connection, incoming)) {
      const bool repeatable = router_.route(incoming);
      if (body.end() != end && forwarder_.has_open_run()) return take_followers(connection, incoming, repeatable, end);
    }
  }
  return body.end();
}

// A stream's frames mostly differ from the one before in id, payload and key alone. What was checked for the leader
// holds for them, and often so does its route. Anything else, faults too, is left for take_frame().
const char* Reader::take_followers(Connection& connection, const Incoming& leader, bool repeatable,
                                   const char* const end) {
  const char* const start = leader.frame.bytes.end();
  proto::EnvelopeShape shape;
  if (!shape.learn(leader.frame.body(), leader.message)) return start;
  proto::Envelope message = leader.message;
  const proto::Dialect dialect = connection.dialect;
  const std::size_t max_body_bytes = context_.settings.max_message_bytes;
  const char* at = start;
  std::uint32_t taken = 0;
  std::uint32_t in_run = 0;  // the forwarder hears of these all at once
  while (end - at >= static_cast<std::ptrdiff_t>(proto::kHeaderBytes)) {
    const proto::FrameHeader header = proto::read_header(at);
    if (header.body_bytes > std::min<std::size_t>(end - at - proto::kHeaderBytes, max_body_bytes)) break;
    const std::string_view body(at + proto::kHeaderBytes, header.body_bytes);
    proto::EnvelopeShape::Varying varying;
    if (!shape.match(body, varying) || proto::checksum(dialect, body) != header.checksum) break;
    ++taken;
    if (repeatable && (proto::same_text(varying.key, message.key) || router_.routes_alike(varying.key))) {
      ++in_run;
      at = body.end();
      continue;
    }
    if (in_run > 0) forwarder_.extend_run(at, std::exchange(in_run, 0));
    proto::read_varint(varying.id, body.end(), message.id);
    message.message = varying.message;
    message.key = varying.key;
    const Run frame{.bytes = {std::exchange(at, body.end()), body.end()}, .dialect = dialect};
    repeatable = router_.route({connection, frame, message, leader.type});
    if (connection.holds > 0) break;
  }
  if (in_run > 0) forwarder_.extend_run(at, in_run);
  count_received(connection, leader.type.index, taken, at - start);
  return at;
}

void Reader::take_first_frame(Connection& connection, const Run& frame) {
  const std::string_view body = frame.body();
  const std::uint32_t checksum = proto::read_header(frame.bytes.data()).checksum;
  const bool is_current = checksum == proto::checksum(proto::Dialect::kCurrent, body);
  proto::Envelope message;
  if (!is_current && checksum != proto::checksum(proto::Dialect::kLegacy, body)) {
    fault_ = CloseReason::kBadChecksum;
  } else if (!parser_.read(body, message)) {
    fault_ = CloseReason::kBadMessage;
  } else if (message.type != proto::message_type::kWelcome) {
    fault_ = CloseReason::kNoWelcome;
  }
  if (fault_) return;

  connection.dialect = is_current ? proto::Dialect::kCurrent : proto::Dialect::kLegacy;
  connection.state = Connection::State::kAdmitting;
  connection.heard_since_heartbeat = true;
  // Queued now, so that it is first whatever other shards route here before this one hears of the admission.
  char payload[2 * (1 + proto::kMaxVarintBytes)];
  char* const at = proto::write_number_field(payload, 1, proto::peer_type::kMultiplexer);
  proto::Envelope welcome = context_.own_envelope(proto::message_type::kWelcome);
  welcome.message = {payload, proto::write_number_field(at, 2, context_.settings.broker_id)};
  writer_.enqueue_own(connection, welcome);
  ask_control(connection, message);
}

// Counts it, and returns whether it is the router's.
bool Reader::check_message(Connection& connection, const Incoming& incoming) {
  const proto::Envelope& message = incoming.message;
  connection.heard_since_heartbeat = true;
  const bool is_for_broker = message.type <= proto::message_type::kLastReserved;
  if (is_for_broker) [[unlikely]] {
    if (message.type == proto::message_type::kWelcome) fault_ = CloseReason::kSecondWelcome;
    if (fault_ || (message.type == proto::message_type::kHeartbeat && message.to == 0)) return false;
  }
  count_received(connection, incoming.type.index, 1, incoming.frame.bytes.size());

  if (context_.phase >= Phase::kUnrouted) [[unlikely]] {
    if (message.type != proto::message_type::kLeavingDone) router_.refuse(incoming, DropReason::kClosing, false);
    return false;
  }
  return is_permitted(connection, incoming) && !(is_for_broker && take_protocol_message(connection, incoming));
}

// Counts and reports what it does not permit.
bool Reader::is_permitted(Connection& connection, const Incoming& incoming) {
  const proto::Envelope& message = incoming.message;
  const bool is_forged = message.sender == context_.settings.broker_id;
  if (is_forged || message.override_rules_over_limit) [[unlikely]] {
    router_.refuse(incoming, DropReason::kProtocolError, !is_forged);
    return false;
  }
  if (context_.rules->enforces_access()) {
    const bool is_own = message.sender == connection.peer_id;
    const PeerType& sender = context_.rules->peer_types()[connection.peer_type];
    if (!is_own || (sender.confined && !sender.allows_sending(incoming.type)) ||
        (message.has_batch && !batch_is_senders_own(message))) {
      router_.refuse(incoming, DropReason::kForbidden, is_own);  // a report would go to the one it poses as
      return false;
    }
  }
  // The set also tells a reload which rights the connection has used.
  if (message.type > proto::message_type::kLastReserved && !connection.sent_types.contains(incoming.type.index)) {
    if (!context_.rules->peer_types()[connection.peer_type].allows_sending(incoming.type)) {
      router_.refuse(incoming, DropReason::kForbidden, true);
      return false;
    }
    connection.sent_types.insert(incoming.type.index);
  }
  return true;
}

// Receivers hand records to their programs as they are, so a record must not do what its frame may not.
bool Reader::batch_is_senders_own(const proto::Envelope& batch) {
  return proto::split_batch(batch.batch, batch_records_) &&
         std::all_of(batch_records_.begin(), batch_records_.end(), [&](std::string_view body) {
           proto::Envelope record;
           return context_.spare_parser.read(body, record) && record.sender == batch.sender &&
                  record.type == batch.type;
         });
}

// Returns false for what is the router's.
bool Reader::take_protocol_message(Connection& connection, const Incoming& incoming) {
  using namespace proto::message_type;
  const proto::Envelope& message = incoming.message;
  if (message.to != 0 || message.key.size() > proto::kMaxKeyBytes || message.has_override_rules) return false;
  const bool is_request =
      message.type == kPeerControl || message.type == kRulesControl || message.type == kRecordingControl;
  const bool is_done = message.type == kLeavingDone && connection.understands_leaving;
  if (is_request && connection.takes_output()) ask_control(connection, message);
  if (is_done && context_.phase == Phase::kLeaving) {
    connection.understands_leaving = false;  // once is enough, and keeps the notices bounded
    context_.tell_control(LeavingDone{connection.handle});
  }
  return is_request || is_done;
}

void Reader::ask_control(Connection& connection, const proto::Envelope& request) {
  const bool too_large = request.message.size() + request.workflow.size() > proto::kMaxControlBytes;
  context_.tell_control(Requested{connections_.hold(connection), request.type, request.id,
                                  std::string(too_large ? "" : request.workflow),
                                  std::string(too_large ? "" : request.message), too_large});
}

void Reader::count_received(Connection& connection, TypeIndex type, std::uint64_t messages, std::uint64_t bytes) {
  Traffic& traffic = context_.counters.received_by_type[type];
  traffic.messages.add(messages);
  traffic.bytes.add(bytes);
  context_.counters.received_messages.add(messages);
  connection.received_messages += messages;
  connection.received_bytes += bytes;
}

}  // namespace mx::dataplane
