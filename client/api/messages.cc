// Turns one form of a message into another. Any thread.
#include "client/api/messages.h"

#include <array>

#include "client/core/draft.h"
#include "client/core/handles.h"
#include "multiplexer/event.h"

namespace multiplexer {

const char* to_string(DropReason reason) {
  static constexpr std::array kNames = {"NO_ROOM",   "NO_CONNECTION", "CONNECTION_LOST",
                                        "SHUT_DOWN", "NOT_CONFIRMED", "FAILED"};
  return kNames.at(static_cast<std::size_t>(reason));
}

std::shared_ptr<const RawMessage> RawMessage::FromMessage(const MultiplexerMessage& message) {
  core::check_message_size(message.ByteSizeLong());
  std::string serialized = message.SerializePartialAsString();
  return std::make_shared<RawMessage>(&serialized, message.id(), message.type());
}

MultiplexerMessage MessageView::to_message() const {
  MultiplexerMessage message;
  detail::fill_message(message, *this);
  return message;
}

namespace detail {
namespace {

// Whether an id, a sender, a type, a payload and any key account for every byte, so that nothing needs parsing.
bool is_all_in_view(const MessageView& view) {
  using namespace mx::proto;
  const std::size_t bytes = number_field_bytes(1, view.id) + number_field_bytes(2, view.sender) +
                            number_field_bytes(4, view.type) + bytes_field_bytes(5, view.payload.size()) +
                            (view.key ? bytes_field_bytes(9, view.key->size()) : 0);
  return bytes == view.serialized.size() && view.id != 0 && view.sender != 0 && !view.payload.empty() &&
         view.confirmation == 0 && !view.retained;
}

}  // namespace

void fill_message(MultiplexerMessage& message, const MessageView& view) {
  if (is_all_in_view(view)) {
    message.Clear();
    message.set_id(view.id);
    message.set_sender(view.sender);
    message.set_type(view.type);
    message.mutable_message()->append(view.payload);
    if (view.key) message.mutable_key()->append(*view.key);
    return;
  }
  message.ParsePartialFromArray(view.serialized.data(), static_cast<int>(view.serialized.size()));
  view.retained ? message.set_retained(true) : message.clear_retained();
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

}  // namespace detail
}  // namespace multiplexer
