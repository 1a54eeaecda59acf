// Makes the program's message objects from views. Any thread.
#pragma once

#include "multiplexer/message.h"

namespace multiplexer::detail {

// A message object that held more than this is not kept for the next one.
inline constexpr std::size_t kKeptMessageBytes = 1024 * 1024;

void fill_message(MultiplexerMessage& message, const MessageView& view);
// Uses the objects that `incoming` has again, unless the program kept them.
void fill_incoming(IncomingMessage& incoming, const MessageView& view);

}  // namespace multiplexer::detail
