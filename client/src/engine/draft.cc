// Checks, measures and serializes a message about to be sent. Any thread.
#include "client/src/engine/draft.h"

#include <stdexcept>

#include "multiplexer/defaults.h"

namespace multiplexer::detail {
namespace {

void check_key_size(std::string_view key) {
  if (key.size() <= MAX_KEY_SIZE) [[likely]]
    return;
  throw std::length_error("a key of " + std::to_string(key.size()) + " bytes is over the limit of " +
                          std::to_string(MAX_KEY_SIZE));
}

// Whether write_envelope(), which is several times faster than libprotobuf, would write all that the message holds.
bool fits_envelope(const MultiplexerMessage& message) {
  return message.has_message() != message.message().empty() && message.has_workflow() != message.workflow().empty() &&
         message.has_to() == (message.to() != 0) && message.has_references() == (message.references() != 0) &&
         message.has_report_delivery_error() == message.report_delivery_error() && !message.has_timestamp() &&
         !message.has_batch() && message.confirm().empty() && !message.has_confirmation() &&
         message.override_rrules().empty() && !message.has_include_original_packet_in_report() &&
         !message.has_logging_method() && !message.has_compression() && message.unknown_fields().empty();
}

}  // namespace

void check_message_size(std::size_t bytes) {
  if (bytes <= MAX_MESSAGE_SIZE) [[likely]]
    return;
  throw std::length_error("a message of " + std::to_string(bytes) + " bytes is over the limit of " +
                          std::to_string(MAX_MESSAGE_SIZE));
}

Draft::Draft(const MessageView& message)
    : fields_{.id = message.id,
              .sender = message.sender,
              .to = message.to,
              .references = message.references,
              .message = message.payload,
              .workflow = message.workflow,
              .key = message.key.value_or(std::string_view()),
              .type = message.type,
              .has_key = message.key.has_value()} {
  check_key_size(fields_.key);
}

Draft::Draft(const MultiplexerMessage& message)
    : fields_{.id = message.id(),
              .sender = message.sender(),
              .to = message.to(),
              .references = message.references(),
              .message = message.message(),
              .workflow = message.workflow(),
              .key = message.key(),
              .type = message.type(),
              .has_key = message.has_key(),
              .report_delivery_error = message.report_delivery_error()} {
  if (!message.has_type()) throw std::invalid_argument("the message has no type");
  check_key_size(fields_.key);
  if (fits_envelope(message)) return;
  whole_ = &message;
  irregular_ = message.has_batch() || !message.override_rrules().empty();
}

Draft::Draft(std::string_view serialized, std::uint64_t id, std::uint32_t type) : serialized_(serialized) {
  if (mx::proto::scan_envelope(serialized, fields_)) {
    irregular_ = fields_.has_batch || fields_.type != type || fields_.id == 0;
  } else {
    // A broker would close the connection over it, and other messages would be lost with that.
    fields_ = {};
    if (!mx::proto::EnvelopeParser().read(serialized, fields_)) {
      throw std::invalid_argument("the bytes are not a serialized MultiplexerMessage with a type");
    }
    irregular_ = true;
  }
  check_key_size(fields_.key);
  fields_.id = id;
  fields_.type = type;
}

Draft Draft::attempt(std::string_view body, std::uint32_t type, std::uint64_t id, std::uint64_t to) {
  Draft draft(mx::proto::Envelope{.id = id, .to = to, .type = type});
  draft.serialized_ = body;
  draft.adds_id_ = true;
  draft.adds_address_ = to != 0;
  return draft;
}

template <typename Visit>
void Draft::visit_added_fields(Visit visit) const {
  if (adds_id_) visit(MultiplexerMessage::kIdFieldNumber, fields_.id);
  if (adds_sender_) visit(MultiplexerMessage::kSenderFieldNumber, fields_.sender);
  if (adds_address_) {
    visit(MultiplexerMessage::kToFieldNumber, fields_.to);
    visit(MultiplexerMessage::kReportDeliveryErrorFieldNumber, 1);
  }
}

void Draft::complete(std::uint64_t id, std::uint64_t sender) {
  if (serialized_.empty()) {
    if (whole_ != nullptr) {
      adds_id_ = fields_.id == 0;
      adds_sender_ = fields_.sender == 0;
    }
    if (fields_.id == 0) fields_.id = id;
    if (fields_.sender == 0) fields_.sender = sender;
    size_ = whole_ != nullptr ? whole_->ByteSizeLong() : mx::proto::envelope_bytes(fields_);
  } else {
    size_ = serialized_.size();
  }
  visit_added_fields(
      [&](std::uint32_t field, std::uint64_t value) { size_ += mx::proto::number_field_bytes(field, value); });
  check_message_size(size_);
}

void Draft::write(char* at) const {
  if (whole_ != nullptr) {
    at = reinterpret_cast<char*>(whole_->SerializeWithCachedSizesToArray(reinterpret_cast<std::uint8_t*>(at)));
  } else if (!serialized_.empty()) {
    at += serialized_.copy(at, serialized_.size());
  } else {
    at = mx::proto::write_envelope(at, fields_);
  }
  visit_added_fields(
      [&](std::uint32_t field, std::uint64_t value) { at = mx::proto::write_number_field(at, field, value); });
}

MessageView answer_to(const MessageView& request, std::string_view payload, std::uint32_t type) {
  return {.type = type,
          .payload = payload,
          .workflow = request.workflow,
          .to = request.sender,
          .references = request.id,
          .connection = request.connection};
}

void address_answer(MultiplexerMessage& reply, const MessageView& request) {
  if (reply.to() == 0) reply.set_to(request.sender);
  if (reply.references() == 0) reply.set_references(request.id);
  if (reply.workflow().empty() && !request.workflow.empty()) reply.set_workflow(std::string(request.workflow));
}

}  // namespace multiplexer::detail
