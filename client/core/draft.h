// A message about to be sent, in whichever form the program gave it, so that it is serialized once, into its frame.
// It points into the caller's message. Any thread.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "client/core/bare_event.h"
#include "multiplexer/defaults.h"
#include "multiplexer/message.h"
#include "proto/envelope.h"

namespace multiplexer::core {

// Throws std::length_error.
[[noreturn]] void refuse_size(const char* what, std::size_t bytes, std::size_t limit);

inline void check_message_size(std::size_t bytes) {
  if (bytes > MAX_MESSAGE_SIZE) refuse_size("message", bytes, MAX_MESSAGE_SIZE);
}

inline void check_key_size(std::string_view key) {
  if (key.size() > MAX_KEY_SIZE) refuse_size("key", key.size(), MAX_KEY_SIZE);
}

class Draft {
 public:
  // These throw std::length_error for a long key, and std::invalid_argument for what is no message.
  explicit Draft(const MessageView& message)
      : fields_{.id = message.id,
                .sender = message.sender,
                .to = message.to,
                .references = message.references,
                .message = {message.payload.data(), message.payload.size()},  // read as written: a wider load stalls
                .workflow = message.workflow,
                .key = message.key.value_or(std::string_view()),
                .type = message.type,
                .has_key = message.key.has_value()} {
    check_key_size(fields_.key);
  }
  // For write_around_payload() only: its payload is a size, and points nowhere.
  Draft(const MessageView& message, std::size_t payload_bytes) : Draft(message) {
    check_message_size(payload_bytes);
    fields_.message = {"", payload_bytes};
  }
  explicit Draft(const MultiplexerMessage& message);
  Draft(std::string_view serialized, std::uint64_t id, std::uint32_t type);
  explicit Draft(const mx::proto::Envelope& fields) : fields_(fields) {}

  // The request of a query: `body`, with the fields of one attempt behind it, where they replace the body's own.
  static Draft attempt(std::string_view body, std::uint32_t type, std::uint64_t id, std::uint64_t to);
  // The most that attempt() adds.
  static constexpr std::size_t kAttemptBytes = 2 * (1 + mx::proto::kMaxVarintBytes) + 3;

  // Fills in an empty id and sender, except in a serialized message, which goes as it is; then measures the message.
  // Throws std::length_error when it passes MAX_MESSAGE_SIZE. Comes before size() and write().
  void complete(std::uint64_t id, std::uint64_t sender) {
    if (has_body()) return complete_with_body(id, sender);
    fill_in(id, sender);
    bare_ = (fields_.to | fields_.references | fields_.workflow.size()) == 0 && !fields_.report_delivery_error &&
            !fields_.has_batch && !fields_.message.empty() && is_nine_bytes(fields_.id) &&
            is_nine_bytes(fields_.sender);
    check_message_size(size_ = bare_ ? bare_bytes() : mx::proto::envelope_bytes(fields_));
  }

  // Of a message that is not all in it, only what sending depends on: id, sender, to, type, references and key.
  const mx::proto::Envelope& fields() const { return fields_; }
  bool is_plain_event() const {
    return !irregular_ && fields_.to == 0 && fields_.references == 0 && !fields_.report_delivery_error;
  }
  std::size_t size() const { return size_; }
  // Whether a scan of its bytes would not show the id and type that its drop is reported by.
  bool is_irregular() const { return irregular_; }
  void write(char* at) const {
    if (bare_) {
      std::memcpy(write_bare(at), fields_.message.data(), fields_.message.size());
    } else if (has_body()) {
      write_with_body(at);
    } else {
      mx::proto::write_envelope(at, fields_);
    }
  }
  // Writes all of a draft made from a view but its payload, and returns where that goes.
  char* write_around_payload(char* at) const { return bare_ ? write_bare(at) : write_fields_around_payload(at); }

  // Writes a complete draft to `bytes`, and from then on points there.
  void move_to(std::string& bytes);

 private:
  std::size_t bare_bytes() const {
    using namespace mx::proto;
    return 2 * kIdFieldBytes + number_field_bytes(4, fields_.type) + bytes_field_bytes(5, fields_.message.size()) +
           (fields_.has_key ? bytes_field_bytes(9, fields_.key.size()) : 0);
  }
  char* write_bare(char* at) const {
    using namespace mx::proto;
    at = write_number_field(write_id(write_id(at, 1, fields_.id), 2, fields_.sender), 4, fields_.type);
    char* const payload = write_number_field(at, 5, fields_.message.size());
    *at = static_cast<char>(bytes_tag(5));
    if (fields_.has_key) write_bytes_field(payload + fields_.message.size(), 9, fields_.key);
    return payload;
  }
  char* write_fields_around_payload(char* at) const;
  bool has_body() const { return whole_ != nullptr || !serialized_.empty(); }
  void fill_in(std::uint64_t id, std::uint64_t sender) {
    if (fields_.id == 0) fields_.id = id;
    if (fields_.sender == 0) fields_.sender = sender;
  }
  void complete_with_body(std::uint64_t id, std::uint64_t sender);
  void write_with_body(char* at) const;
  template <typename Visit>
  void visit_added_fields(Visit visit) const;

  mx::proto::Envelope fields_;  // the whole message, unless one of the next two is set
  const MultiplexerMessage* whole_ = nullptr;
  std::string_view serialized_;
  bool bare_ = false;  // id, sender, type, payload and at most a key, as nearly every event is
  bool adds_id_ = false;
  bool adds_sender_ = false;
  bool adds_address_ = false;
  bool irregular_ = false;  // it has fields that keep it out of a batch
  std::size_t size_ = 0;
};

// Whether the message has no more than a BareEvent from `sender` holds.
bool is_bare(const MultiplexerMessage& message, std::uint64_t sender);

template <typename Proto>
bool parse_payload(std::string_view payload, Proto& parsed) {
  // The partial form, because the other writes to standard error.
  return parsed.ParsePartialFromArray(payload.data(), static_cast<int>(payload.size())) && parsed.IsInitialized();
}

// The id of a valid serialized message.
inline std::uint64_t id_in(std::string_view body) {
  std::uint64_t id = 0;
  mx::proto::read_number_field(body, MultiplexerMessage::kIdFieldNumber, id);
  return id;
}

// The envelope of an answer to `request`.
MessageView answer_to(const MessageView& request, std::string_view payload, std::uint32_t type);

// Gives `reply` the to, references and workflow of an answer, where it has none.
void address_answer(MultiplexerMessage& reply, const MessageView& request);

}  // namespace multiplexer::core
