// Checks, measures and serializes a message about to be sent. Any thread.
#include "client/core/draft.h"

#include <stdexcept>

#include "multiplexer/defaults.h"

namespace multiplexer::core {
namespace {

// Made before any thread starts: ThreadSanitizer cannot see how libprotobuf guards its first use.
[[maybe_unused]] const auto& kNoUnknownFields = google::protobuf::UnknownFieldSet::default_instance();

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

bool is_bare(const MultiplexerMessage& message, std::uint64_t sender) {
  return message.has_type() && (message.sender() == sender || message.sender() == 0) && !message.has_to() &&
         !message.has_references() && !message.has_workflow() && !message.has_report_delivery_error() &&
         fits_envelope(message);
}

void refuse_size(const char* what, std::size_t bytes, std::size_t limit) {
  throw std::length_error(std::string("a ") + what + " of " + std::to_string(bytes) + " bytes is over the limit of " +
                          std::to_string(limit));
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
  fields_.has_override_rules = !message.override_rrules().empty();
  irregular_ = message.has_batch() || fields_.has_override_rules;
}

Draft::Draft(std::string_view serialized, std::uint64_t id, std::uint32_t type) : serialized_(serialized) {
  if (mx::proto::scan_envelope(serialized, fields_)) {
    irregular_ = fields_.has_batch || fields_.type != type || fields_.id != id || id == 0;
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

void Draft::move_to(std::string& bytes) {
  bytes.resize(size_);
  write(bytes.data());
  *this = Draft(bytes, fields_.id, fields_.type);
  complete(0, 0);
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

void Draft::complete_with_body(std::uint64_t id, std::uint64_t sender) {
  if (serialized_.empty()) {
    adds_id_ = fields_.id == 0;
    adds_sender_ = fields_.sender == 0;
    fill_in(id, sender);
    size_ = whole_->ByteSizeLong();
  } else {
    size_ = serialized_.size();
  }
  visit_added_fields(
      [&](std::uint32_t field, std::uint64_t value) { size_ += mx::proto::number_field_bytes(field, value); });
  check_message_size(size_);
}

void Draft::write_with_body(char* at) const {
  if (whole_ != nullptr) {
    at = reinterpret_cast<char*>(whole_->SerializeWithCachedSizesToArray(reinterpret_cast<std::uint8_t*>(at)));
  } else {
    at += serialized_.copy(at, serialized_.size());
  }
  visit_added_fields(
      [&](std::uint32_t field, std::uint64_t value) { at = mx::proto::write_number_field(at, field, value); });
}

char* Draft::write_fields_around_payload(char* at) const {
  mx::proto::Envelope others = fields_;
  others.message = {};
  at = mx::proto::write_envelope(at, others);
  if (fields_.message.empty()) return at;
  return mx::proto::write_varint(mx::proto::write_varint(at, mx::proto::bytes_tag(5)), fields_.message.size());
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

}  // namespace multiplexer::core
