// Commands and results as the bytes of Cluster.proto. Any thread.
#pragma once

#include <optional>

#include "multiplexer/cluster/command.h"

namespace multiplexer::cluster {

inline constexpr std::uint32_t kWireVersion = 1;

struct WireHeader {
  std::uint64_t forward_id = 0;
  std::string context;
  bool no_reply = false;
};

struct WireCommand {
  WireHeader header;
  Command command;
};

struct WireReply {
  std::uint64_t forward_id = 0;
  CommandResult result;
};

// Nothing for a command over kMaxCommandBytes.
std::optional<std::string> encode_command(const WireHeader& header, const Command& command);
std::string encode_reply(std::uint64_t forward_id, const CommandResult& result);

// Nothing for bytes that are not such a message.
std::optional<WireCommand> decode_command(const std::string& bytes);
std::optional<WireReply> decode_reply(const std::string& bytes);

// Gives a command that has no deadline the one `timeout` from now.
void default_deadline(Command& command, Duration timeout);
// Negative once it has passed; within a year either way, so that any deadline can be computed with.
Duration time_left(Deadline deadline);

}  // namespace multiplexer::cluster
