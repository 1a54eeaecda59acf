// Sorts arriving messages, and splits batches. Under the engine's lock.
#include "client/src/engine/inbox.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "client/src/engine/engine.h"
#include "proto/batch.h"
#include "proto/reserved.h"

namespace multiplexer::detail {
namespace {

namespace message_type = mx::proto::message_type;

[[gnu::always_inline]] inline MessageView view_of(const mx::proto::Envelope& envelope, std::string_view body,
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
          .serialized = body};
}

// One number for each record of a valid batch, without parsing it whole. False when the pairs do not add up.
bool read_confirmation_numbers(std::string_view body, std::size_t records, std::vector<std::uint64_t>& numbers) {
  using google::protobuf::internal::WireFormatLite;
  constexpr int kField = MultiplexerMessage::kConfirmFieldNumber;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const std::uint8_t*>(body.data()),
                                               static_cast<int>(body.size()));
  google::protobuf::RepeatedField<std::uint64_t> pairs;
  for (std::uint32_t tag = input.ReadTag(); tag != 0; tag = input.ReadTag()) {
    if (tag == mx::proto::bytes_tag(kField)) {
      WireFormatLite::ReadPackedPrimitive<std::uint64_t, WireFormatLite::TYPE_UINT64>(&input, &pairs);
    } else if (tag == mx::proto::number_tag(kField)) {
      input.ReadVarint64(pairs.Add());
    } else if (!WireFormatLite::SkipField(&input, tag)) {
      return false;
    }
  }
  for (int pair = 0; pair + 1 < pairs.size(); pair += 2) {
    if (pairs[pair + 1] > records - numbers.size()) return false;
    for (std::uint64_t offset = 0; offset < pairs[pair + 1]; ++offset) numbers.push_back(pairs[pair] + offset);
  }
  return pairs.size() % 2 == 0 && numbers.size() == records;
}

// Whether an object handed to the program has come back, and may be used again.
template <typename Object>
bool has_one_owner(const std::shared_ptr<Object>& object) {
  if (object.use_count() != 1) return false;
  // The count was read relaxed. Dropping a copy acquires it, and with it all that the last other owner did.
  return std::shared_ptr<Object>(object) != nullptr;
}

}  // namespace

void fill_message(MultiplexerMessage& message, const MessageView& view) {
  message.ParsePartialFromArray(view.serialized.data(), static_cast<int>(view.serialized.size()));
  // The number is the batch's to give: one that a forwarded message still carries means nothing here.
  if (view.confirmation == 0) return message.clear_confirmation();
  message.set_confirmation(view.confirmation);
  message.set_sender(view.sender);
}

void fill_incoming(IncomingMessage& incoming, const MessageView& view) {
  if (!has_one_owner(incoming.first)) {
    std::string empty;
    incoming.first = std::make_shared<RawMessage>(&empty, 0, 0);
  }
  Access::assign(const_cast<RawMessage&>(*incoming.first), view);
  if (incoming.second != *view.connection) incoming.second = *view.connection;
  if (!has_one_owner(incoming.third)) incoming.third = std::make_shared<MultiplexerMessage>();
  fill_message(*incoming.third, view);
}

template <typename MakeView>
inline void Inbox::admit(const InputBlockPtr& block, MakeView make_view) {
  if (refusing_) return refuse(make_view());
  if (discarding_ != nullptr) return discard(make_view(), discarding_);
  unread.push(block, make_view);
  ++arrived_;
}

void Inbox::take(Connection& connection, const InputBlockPtr& block, std::string_view body,
                 const mx::proto::Envelope& envelope) {
  if (envelope.type <= message_type::kLastReserved && take_from_broker(connection, envelope)) return;
  if (envelope.id == 0) {
    return engine_.lines.note(kNoIdLine, LogLevel::kWarning, [&] {
      return "dropped a message of type " + std::to_string(envelope.type) + ": it has no id";
    });
  }
  if (!recent_ids_.insert(envelope.id)) return;
  if (envelope.has_batch) return take_batch(block, body, envelope);
  if (envelope.type == message_type::kConfirmation) return engine_.unconfirmed.take_confirmation(envelope.message);

  const auto make_view = [&] { return view_of(envelope, body, *block); };
  if (envelope.references != 0) {
    const MessageView message = make_view();
    if (engine_.queries.take_answer(message)) return;
    if (message.type == message_type::kDeliveryError &&
        (engine_.unconfirmed.take_report(message.references) || take_batch_report(message))) {
      return;
    }
  }
  admit(block, make_view);
}

bool Inbox::take_from_broker(Connection& connection, const mx::proto::Envelope& envelope) {
  if (envelope.type == message_type::kHeartbeat || envelope.type == message_type::kWelcome) return true;
  if (envelope.type == message_type::kPeerStatus) return engine_.subscription.take_status(connection, envelope);
  if (envelope.type != message_type::kLeaving && envelope.type != message_type::kLossNotice) return false;
  // Any peer can address these types to us, but a broker lets nobody else use its id.
  if (envelope.sender != connection.state().multiplexer_id) return true;

  LossNotice notice;
  if (envelope.type == message_type::kLeaving) {
    engine_.brokers.take_leaving_notice(connection, envelope.message);
  } else if (parse_payload(envelope.message, notice)) {
    engine_.lines.note(kLossLine, LogLevel::kWarning, [&] {
      return connection.name() + " dropped " + std::to_string(notice.dropped()) +
             " messages: this client reads too slowly";
    });
    if (const auto& observer = engine_.observers.loss) {
      engine_.defer("the loss observer", [observer, notice] { (*observer)(notice); });
    }
  }
  return true;
}

void Inbox::take_batch(const InputBlockPtr& block, std::string_view body, const mx::proto::Envelope& batch) {
  const auto log = [&](const char* what) {
    engine_.lines.note(kBadBatchLine, LogLevel::kWarning, [&] {
      return std::string("dropped ") + what + ", from " + std::to_string(batch.sender) + ", of type " +
             std::to_string(batch.type);
    });
  };
  std::vector<std::uint64_t> numbers;
  if (batch.type <= message_type::kLastReserved || !mx::proto::split_batch(batch.batch, records_) ||
      (batch.has_confirm && !read_confirmation_numbers(body, records_.size(), numbers))) {
    return log("a batch that is not valid");
  }
  if (batch.has_confirm) engine_.confirmer.note_route(batch.sender, block->connection);

  for (std::size_t index = 0; index < records_.size(); ++index) {
    mx::proto::Envelope record;
    if (!engine_.parser.read(records_[index], record) || record.id == 0 ||
        !mx::proto::belongs_in_batch(record, batch)) {
      log("a record that does not belong in its batch");
      continue;
    }
    if (batch.has_confirm) {
      record.sender = batch.sender;
    } else if (!recent_ids_.insert(record.id)) {
      continue;
    }
    const std::uint64_t number = batch.has_confirm ? numbers[index] : 0;
    admit(block, [&] { return view_of(record, records_[index], *block, number); });
  }
}

// The program sent the records, and never heard of the batch: it gets a report on each.
bool Inbox::take_batch_report(const MessageView& report) {
  DeliveryError error;
  if (!parse_payload(report.payload, error) || !error.original_message().has_batch()) return false;
  const std::unique_ptr<MultiplexerMessage> batch(error.release_original_message());
  if (!batch->confirm().empty()) return true;  // an attempt that was overtaken: the drop observer has the last word
  if (!mx::proto::split_batch(batch->batch(), records_)) return false;

  for (const std::string_view record : records_) {
    MultiplexerMessage& original = *error.mutable_original_message();
    if (!parse_payload(record, original)) continue;
    error.set_packet_id(original.id());
    const std::string payload = error.SerializeAsString();
    const mx::proto::Envelope envelope{.id = engine_.next_id(),
                                       .sender = report.sender,
                                       .to = report.to,
                                       .references = original.id(),
                                       .message = payload,
                                       .workflow = original.workflow(),
                                       .type = message_type::kDeliveryError};
    const auto block = InputBlockPtr::make(mx::proto::envelope_bytes(envelope), *report.connection);
    mx::proto::write_envelope(block->bytes.get(), envelope);
    const std::string_view body(block->bytes.get(), block->capacity);
    mx::proto::Envelope written;
    if (engine_.parser.read(body, written)) admit(block, [&] { return view_of(written, body, *block); });
  }
  return true;
}

void Inbox::discard(const MessageView& message, const char* why) {
  engine_.lines.note(kUnwantedLine, LogLevel::kWarning, [&] {
    return "dropped message " + std::to_string(message.id) + " of type " + std::to_string(message.type) + ": " + why;
  });
}

void Inbox::discard_unread(const char* why) {
  for (; !unread.empty(); unread.pop(), ++handled_) discard(unread.front().view, why);
}

void Inbox::refuse(const MessageView& message) {
  if (message.confirmation != 0) return engine_.confirmer.owe(message.sender, message.confirmation, Confirmed::REFUSED);
  // Refusing an answer could start a loop, and refusing a search would speak for the other backends too.
  if (message.references != 0 || message.sender == 0 || message.type == message_type::kSearch) return;
  DeliveryError error;
  error.set_packet_id(message.id);
  error.set_failed_to(engine_.instance_id);
  engine_.send_own(answer_to(message, error.SerializeAsString(), message_type::kDeliveryError));
}

void Inbox::refuse_unread() {
  for (; !unread.empty(); unread.pop(), ++handled_) refuse(unread.front().view);
}

std::size_t Inbox::drop_while_closing(const mx::proto::Envelope& envelope) {
  const bool is_request =
      envelope.references == 0 && (envelope.type == message_type::kPing || envelope.type == message_type::kSearch);
  if ((envelope.type <= message_type::kLastReserved && !is_request) ||
      envelope.type == message_type::kRequestReceived || envelope.type == message_type::kBackendError) {
    return 0;
  }
  const std::size_t count =
      envelope.has_batch && mx::proto::split_batch(envelope.batch, records_) ? records_.size() : 1;
  dropped_while_closing_ += count;
  return count;
}

}  // namespace multiplexer::detail
