// Sorts arriving messages, and splits batches.
#include "client/core/inbox.h"

#include "client/core/twin.h"
#include "proto/batch.h"
#include "proto/envelope_shape.h"
#include "proto/reserved.h"
#include "proto/retained_mark.h"
#include "proto/wire_field.h"

namespace multiplexer::core {
namespace {

namespace message_type = mx::proto::message_type;

[[gnu::always_inline]] inline MessageView received_view(const mx::proto::Envelope& envelope, std::string_view body,
                                                        const InputBlock& block, std::uint64_t confirmation = 0) {
  return {.type = envelope.type,
          .payload = envelope.message,
          .key = envelope.has_key ? std::optional(envelope.key) : std::nullopt,
          .workflow = envelope.workflow,
          .to = envelope.to,
          .references = envelope.references,
          .id = envelope.id,
          .sender = envelope.sender,
          .connection = &block.connection,
          .confirmation = confirmation,
          .serialized = {body.data(), body.size() - std::min<std::size_t>(envelope.trailer_bytes, body.size())}};
}

// One number for each record of a valid batch, without parsing it whole. False when the pairs do not add up.
bool read_confirmation_numbers(std::string_view body, std::size_t records, std::vector<std::uint64_t>& numbers) {
  constexpr std::uint32_t kField = MultiplexerMessage::kConfirmFieldNumber;
  numbers.clear();
  std::uint64_t first = 0;
  bool has_first = false;
  const auto add = [&](std::uint64_t value) {
    if ((has_first = !has_first)) {
      first = value;
      return true;
    }
    if (value > records - numbers.size()) return false;
    for (std::uint64_t offset = 0; offset < value; ++offset) numbers.push_back(first + offset);
    return true;
  };
  for (const char* at = body.data(); at != body.end();) {
    mx::proto::WireField field;
    at = mx::proto::read_field(at, body.end(), field);
    if (at == nullptr || (field.tag == mx::proto::number_tag(kField) && !add(field.number))) return false;
    if (field.tag != mx::proto::bytes_tag(kField)) continue;
    for (const char* packed = field.bytes.data(); packed != field.bytes.end();) {
      packed = mx::proto::read_varint(packed, field.bytes.end(), field.number);
      if (packed == nullptr || !add(field.number)) return false;
    }
  }
  return !has_first && numbers.size() == records;
}

// The last plain event that was scanned. Those behind it mostly differ only in id, payload and key.
class Leader {
 public:
  void learn(std::string_view body, const mx::proto::Envelope& envelope) {
    known_ = envelope.type > message_type::kLastReserved && envelope.references == 0 && !envelope.has_batch &&
             shape_.learn(body, envelope);
    if (known_) twin_.learn(body, envelope);
  }

  // Puts those three in `envelope`, which is still the leader's.
  [[gnu::always_inline]] bool leads(std::string_view body, mx::proto::Envelope& envelope) const {
    if (twin_.match(body, envelope)) return true;
    mx::proto::EnvelopeShape::Varying varying;
    if (!known_ || !shape_.match(body, varying)) return false;
    mx::proto::read_varint(body.data() + 1, body.end(), envelope.id);
    envelope.message = varying.message;
    envelope.key = varying.key;
    return true;
  }

 private:
  mx::proto::EnvelopeShape shape_;
  Twin twin_;
  bool known_ = false;
};

// Out of line, so that the loops around it stay small.
[[gnu::noinline]] bool scan(mx::proto::EnvelopeParser& parser, std::string_view body, mx::proto::Envelope& envelope,
                            Leader& leader) {
  envelope = {};
  const bool valid = parser.read(body, envelope);
  leader = {};
  if (valid) leader.learn(body, envelope);
  return valid;
}

std::string describe_cause(const DeliveryError& report) {
  if (report.has_failed_to()) return "instance " + std::to_string(report.failed_to()) + " is gone, full or leaving";
  std::string types;
  for (const std::uint32_t type : report.failed_type()) types += (types.empty() ? "" : ", ") + std::to_string(type);
  if (!types.empty()) return "no peer of type " + types + " took it";
  return report.is_known_type() ? "its type has no rule, or this peer type may not send it"
                                : "the broker's rules do not have its type";
}

std::string describe_report(const MessageView& message) {
  DeliveryError report;
  return "message " + std::to_string(message.references) + " was not delivered: " +
         (parse_payload(message.payload, report) ? describe_cause(report) : "no cause is given");
}

}  // namespace

Inbox::Intake Inbox::intake() const {
  if (refusing_) return Intake::kRefuse;
  return overflows_ ? Intake::kOverflow : Intake::kKeep;
}

template <typename MakeView>
[[gnu::always_inline]] inline void Inbox::admit(const InputBlockPtr& block, std::size_t bytes, MakeView make_view) {
  if (intake_ != Intake::kKeep) [[unlikely]]
    return turn_away(make_view());
  to_.backlog.push(block, bytes, make_view);
  ++context_.arrived;
}

void Inbox::turn_away(const MessageView& message) {
  if (gives_up_) return give_up(message);
  // Nothing tells a lone event from a request, so its sender hears as well.
  if (intake_ == Intake::kRefuse || !in_batch_ || message.confirmation != 0) refuse(message);
  if (intake_ == Intake::kOverflow && message.confirmation == 0) to_.gaps.turned_away.add(message.type, 1);
}

[[gnu::always_inline]] inline bool Inbox::is_overtaken(const mx::proto::Envelope& envelope, Epoch epoch) {
  if (!key_epochs_.matters(epoch) || envelope.has_confirm ||
      key_epochs_.admit(subject_hash(envelope.sender, envelope.type, envelope.has_key ? &envelope.key : nullptr),
                        epoch)) [[likely]] {
    return false;
  }
  const bool is_batch = envelope.has_batch && mx::proto::split_batch(envelope.batch, records_);
  to_.gaps.overtaken.add(envelope.type, is_batch ? records_.size() : 1);
  return true;
}

// False for a message that is to be taken like any other.
[[gnu::noinline]] bool Inbox::take_stamped(Connection& connection, std::string_view body,
                                           const mx::proto::Envelope& envelope) {
  const auto stamp = StampFields::read(body, envelope, connection.state().multiplexer_id);
  if (!stamp) return take_retained(connection, body, envelope);
  if (stamp->copy != 0) return !seen_copies_.insert(envelope.sender, stamp->copy);
  if (envelope.has_batch || envelope.references != 0 || envelope.type <= message_type::kLastReserved) return false;
  if (!recent_ids_.insert(envelope.id)) return true;
  const InputBlockPtr& block = connection.input_block();
  MessageView request = received_view(envelope, body, *block);
  request.query_id = stamp->query != 0 ? stamp->query : envelope.id;
  request.deadline = connection.clock().from_broker(stamp->deadline_us, context_.now);
  if (intake_ == Intake::kKeep) to_.replies.note_request(request, std::chrono::milliseconds(stamp->keep_ms));
  admit(block, body.size(), [&] { return request; });
  return true;
}

// False likewise. A retained value may have come before, and is wanted again by a filter that has taken its key anew.
bool Inbox::take_retained(Connection& connection, std::string_view body, const mx::proto::Envelope& envelope) {
  const auto stored_us = mx::proto::RetainedMark::read(body, envelope, connection.state().multiplexer_id);
  if (!stored_us) return false;
  body.remove_suffix(mx::proto::RetainedMark::kBytes);
  mx::proto::Envelope message;
  if (!context_.parser.read(body, message) || message.has_batch) return false;
  const std::optional<Epoch> epoch = EpochField::read(body, message);
  if (!to_.snapshots.admits(connection, message, epoch, *stored_us)) return true;
  // So that a live event which this one has overtaken is known as that.
  if (epoch && key_epochs_.matters(*epoch))
    key_epochs_.admit(subject_hash(message.sender, message.type, message.has_key ? &message.key : nullptr), *epoch);
  const InputBlockPtr& block = connection.input_block();
  MessageView value = received_view(message, body, *block);
  value.retained = true;
  admit(block, body.size(), [&] { return value; });
  return true;
}

[[gnu::always_inline]] inline void Inbox::take(Connection& connection, std::string_view body,
                                               const mx::proto::Envelope& envelope) {
  if (envelope.type <= message_type::kLastReserved && take_from_broker(connection, envelope)) return;
  if (envelope.id == 0) [[unlikely]] {
    return context_.log(LogLevel::kWarning, kNoIdTopic, [&] {
      return "dropped a message of type " + std::to_string(envelope.type) + ": it has no id";
    });
  }
  if (envelope.trailer_bytes != 0) {
    const std::optional<Epoch> epoch = EpochField::read(body, envelope);
    if (epoch ? is_overtaken(envelope, *epoch) : take_stamped(connection, body, envelope)) return;
  }
  if (!recent_ids_.insert(envelope.id)) return;
  if (to_.snapshots.has_types()) [[unlikely]]
    to_.snapshots.note_live(connection, envelope, EpochField::read(body, envelope));
  const InputBlockPtr& block = connection.input_block();
  if (envelope.has_batch) return take_batch(block, body, envelope);
  if (envelope.type == message_type::kConfirmation)
    return to_.unconfirmed.take_confirmation(envelope.sender, envelope.message);

  const auto make_view = [&] { return received_view(envelope, body, *block); };
  if (envelope.references == 0 || !take_answer(block, make_view())) admit(block, body.size(), make_view);
}

void Inbox::take_frames(Connection& connection) {
  overflows_ =
      flow_.overflows(connection) && (flow_.unattended() || to_.queries.any_open() || to_.unconfirmed.records() != 0);
  intake_ = intake();
  const bool closing = connection.phase() == Connection::Phase::kClosing;
  Leader leader;
  mx::proto::Envelope envelope;
  connection.take_frames([&](std::string_view body) __attribute__((always_inline)) {
    if (!leader.leads(body, envelope)) {
      if (!scan(context_.parser, body, envelope, leader)) [[unlikely]] {
        connection.fail("it sent a frame that is no valid message");
        return false;
      }
      if (envelope.type > message_type::kLastReserved && envelope.references == 0) to_.gaps.received.add(envelope.type);
    }
    closing ? drop_while_closing(connection, envelope) : take(connection, body, envelope);
    return true;
  });
  to_.gaps.tell_tallies(connection);
}

bool Inbox::take_answer(const InputBlockPtr& block, const MessageView& message) {
  if (to_.queries.take_answer(message, block)) return true;
  return message.type == message_type::kDeliveryError &&
         (to_.unconfirmed.take_report(message) || to_.mover.take_report(message) || take_batch_report(message) ||
          take_unattended_report(message));
}

// The program may never receive it, so the log has it too. False when it is to be kept.
bool Inbox::take_unattended_report(const MessageView& report) {
  if (!flow_.unattended() || refusing_) return false;
  const bool drops = to_.backlog.size() >= MAX_UNREAD_MESSAGES || overflows_;
  context_.log(LogLevel::kWarning, drops ? kUnwantedTopic : kReportTopic, [&] {
    return drops ? describe_discard(report, "too many messages are unread") : describe_report(report);
  });
  return drops;
}

bool Inbox::take_from_broker(Connection& connection, const mx::proto::Envelope& envelope) {
  if (envelope.type == message_type::kWelcome) return true;
  if (envelope.type == message_type::kMarker) return to_.mover.take_marker(connection, envelope), true;
  if (envelope.type == message_type::kMarkerStatus) return to_.mover.take_status(connection, envelope), true;
  if (envelope.type == message_type::kPeerStatus) {
    const bool is_own = to_.subscription.take_status(connection, envelope);
    if (is_own && !to_.subscription.withdrawn()) to_.snapshots.expect_from(connection);
    return is_own;
  }
  if (envelope.type == message_type::kPing && envelope.references == 0 && answers_pings_ && flow_.behind() &&
      !refusing_) {
    const MessageView ping = received_view(envelope, {}, *connection.input_block());
    if (ping.sender != 0) outbox_.send_own(answer_to(ping, ping.payload, message_type::kPing));
    return true;
  }
  if (envelope.type != message_type::kHeartbeat && envelope.type != message_type::kLeaving &&
      envelope.type != message_type::kLossNotice && envelope.type != message_type::kRecipients &&
      envelope.type != message_type::kFlowControl) {
    return false;
  }
  // Any peer can address these types to us, but a broker lets nobody else use its id.
  if (envelope.sender != connection.state().multiplexer_id) return true;

  if (envelope.type == message_type::kHeartbeat) connection.take_heartbeat(envelope.message);
  if (envelope.type == message_type::kLeaving) to_.brokers.take_leaving_notice(connection, envelope.message);
  if (envelope.type == message_type::kRecipients) to_.unconfirmed.take_recipients(connection, envelope);
  if (Freshness freshness; envelope.type == message_type::kFlowControl && parse_payload(envelope.message, freshness))
    to_.snapshots.take_freshness(connection, freshness);
  if (envelope.type == message_type::kLossNotice) to_.gaps.take_notice(connection, envelope.message);
  return true;
}

void Inbox::take_batch(const InputBlockPtr& block, std::string_view body, const mx::proto::Envelope& batch) {
  const auto log = [&](const char* what) {
    context_.log(LogLevel::kWarning, kBadBatchTopic, [&] {
      return std::string("dropped ") + what + ", from " + std::to_string(batch.sender) + ", of type " +
             std::to_string(batch.type);
    });
  };
  if (batch.type <= message_type::kLastReserved || !mx::proto::split_batch(batch.batch, records_) ||
      (batch.has_confirm && !read_confirmation_numbers(body, records_.size(), numbers_))) {
    return log("a batch that is not valid");
  }
  if (batch.has_confirm) to_.confirmer.note_route(batch.sender, block->connection);

  in_batch_ = true;
  Leader leader;
  mx::proto::Envelope record;
  bool belongs = false;
  for (std::size_t index = 0; index < records_.size(); ++index) {
    if (!leader.leads(records_[index], record) || !belongs) {
      belongs = scan(context_.parser, records_[index], record, leader) && mx::proto::belongs_in_batch(record, batch);
    }
    if (!belongs || record.id == 0 || !mx::proto::same_text(record.key, batch.key)) {
      log("a record that does not belong in its batch");
      continue;
    }
    if (batch.has_confirm) {
      record.sender = batch.sender;
    } else if (!recent_ids_.insert(record.id)) {
      continue;
    }
    const std::uint64_t number = batch.has_confirm ? numbers_[index] : 0;
    admit(block, records_[index].size(), [&] { return received_view(record, records_[index], *block, number); });
  }
  in_batch_ = false;
}

// The program sent the records, and never heard of the batch: it gets a report on each.
bool Inbox::take_batch_report(const MessageView& report) {
  DeliveryError error;
  if (!parse_payload(report.payload, error) || !error.original_message().has_batch()) return false;
  const std::unique_ptr<MultiplexerMessage> batch(error.release_original_message());
  if (!batch->confirm().empty()) return true;  // an attempt that was overtaken: the drop observer has the last word
  if (!mx::proto::split_batch(batch->batch(), records_)) return false;

  std::string bodies;
  std::vector<std::size_t> ends;
  for (const std::string_view record : records_) {
    MultiplexerMessage& original = *error.mutable_original_message();
    if (!parse_payload(record, original)) continue;
    error.set_packet_id(original.id());
    const std::string payload = error.SerializeAsString();
    const mx::proto::Envelope envelope{.id = context_.next_id(),
                                       .sender = report.sender,
                                       .to = report.to,
                                       .references = original.id(),
                                       .message = payload,
                                       .workflow = original.workflow(),
                                       .type = message_type::kDeliveryError};
    const std::size_t begin = bodies.size();
    bodies.resize(ends.emplace_back(begin + mx::proto::envelope_bytes(envelope)));
    mx::proto::write_envelope(bodies.data() + begin, envelope);
  }
  const auto block = std::make_shared<InputBlock>(bodies.size(), *report.connection);
  bodies.copy(block->bytes.get(), bodies.size());
  std::size_t begin = 0;
  for (const std::size_t end : ends) {
    const std::string_view body(block->bytes.get() + begin, end - begin);
    begin = end;
    mx::proto::Envelope written;
    if (!context_.parser.read(body, written)) continue;
    const MessageView one = received_view(written, body, *block);
    if (!take_unattended_report(one)) admit(block, body.size(), [&] { return one; });
  }
  return true;
}

std::string describe_discard(const MessageView& message, const char* why) {
  if (message.type == message_type::kDeliveryError)
    return describe_report(message) + " (dropped the report: " + why + ")";
  return "dropped message " + std::to_string(message.id) + " of type " + std::to_string(message.type) + ": " + why;
}

void Inbox::give_up(const MessageView& message) {
  if (!message.retained) refuse(message);  // a snapshot's value was delivered when it was sent
  if (message.type <= message_type::kLastReserved) return;
  ++given_up_;
  ++dropped_while_closing_;
}

void Inbox::log_given_up() {
  if (given_up_ == 0) return;
  context_.log(LogLevel::kWarning, (context_.closed ? "dropped " : "refused ") +
                                       std::to_string(std::exchange(given_up_, 0)) +
                                       " messages that were unread at the shutdown's end");
}

void Inbox::refuse(const MessageView& message) {
  if (message.confirmation != 0) return to_.confirmer.owe(message.sender, message.confirmation, Confirmed::REFUSED);
  // Refusing an answer could start a loop, and refusing a search would speak for the other backends too.
  if (message.references != 0 || message.sender == 0 || message.type == message_type::kSearch) return;
  DeliveryError error;
  error.set_packet_id(message.id);
  error.set_failed_to(context_.instance_id);
  outbox_.send_own(answer_to(message, error.SerializeAsString(), message_type::kDeliveryError));
}

void Inbox::drop_while_closing(Connection& connection, const mx::proto::Envelope& envelope) {
  const bool is_request =
      envelope.references == 0 && (envelope.type == message_type::kPing || envelope.type == message_type::kSearch);
  if ((envelope.type <= message_type::kLastReserved && !is_request) ||
      envelope.type == message_type::kRequestReceived || envelope.type == message_type::kBackendError) {
    return;
  }
  const std::size_t count =
      envelope.has_batch && mx::proto::split_batch(envelope.batch, records_) ? records_.size() : 1;
  dropped_while_closing_ += count;
  connection.dropped_while_closing += count;
}

}  // namespace multiplexer::core
