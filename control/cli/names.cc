#include "control/cli/names.h"

#include "proto/rules.h"
#include "proto/text.h"

namespace mx::cli {

std::string_view system_rules() {
  return R"(# Routing rules: peer types, message types, and who gets each message. `mxd --check --rules FILE` checks them.
# Numbers up to 99 belong to the protocol, and work whether or not they are listed. Add your own at the end.

peer { type: 1 name: "MULTIPLEXER" }
peer { type: 2 name: "ALL_TYPES" comment: "In a rule: every peer type above 99" }

# Once any entry has allow_from, token_sha256 or may_send, types 3, 4, 108 and 111 come from loopback only and send
# only their own messages, unless they have such a field themselves. The first can read every message.
peer { type: 3 name: "RECORDING_CONTROLLER" is_passive: true }
peer { type: 4 name: "RULES_CONTROLLER" is_passive: true }

peer { type: 99 name: "MAX_MULTIPLEXER_SPECIAL_PEER_TYPE" }
peer { type: 108 name: "LOG_STREAMER" comment: "mxcontrol streamlogs" }
peer { type: 111 name: "LOG_RECEIVER_EXAMPLE" comment: "mxcontrol receivelogs" }

type { type: 1 name: "PING" }
type { type: 2 name: "CONNECTION_WELCOME" }
type { type: 3 name: "BACKEND_FOR_PACKET_SEARCH" }
type { type: 4 name: "HEARTBIT" }
type { type: 5 name: "DELIVERY_ERROR" }
type { type: 6 name: "RECORDING_CONTROL" }
type { type: 7 name: "RECORDING_STATUS" }
type { type: 8 name: "RECORDING_RECORD" }
type { type: 9 name: "RULES_CONTROL" }
type { type: 10 name: "RULES_STATUS" }
type { type: 11 name: "PEER_CONTROL" }
type { type: 12 name: "PEER_STATUS" }
type { type: 13 name: "CONFIRMATION" }
type { type: 99 name: "MAX_MULTIPLEXER_META_PACKET" }
type { type: 112 name: "PICKLE_RESPONSE" }
type { type: 113 name: "REQUEST_RECEIVED" }
type { type: 114 name: "BACKEND_ERROR" }
type { type: 115 name: "LOGS_STREAM" to { peer: "LOG_RECEIVER_EXAMPLE" whom: ALL } }

# For example:
# peer { type: 200 name: "ECHO_CLIENT" is_passive: true }
# peer { type: 201 name: "ECHO_BACKEND" }
# type { type: 200 name: "ECHO_REQUEST" to { peer: "ECHO_BACKEND" whom: ANY } }
# type { type: 201 name: "ECHO_RESPONSE" }
)";
}

void NameTable::define(std::uint32_t number, const std::string& name) {
  names_[number] = name;
  numbers_[name] = number;
}

std::uint32_t NameTable::number(const std::string& name_or_number) const {
  if (name_or_number.find_first_not_of("0123456789") == std::string::npos) {
    return static_cast<std::uint32_t>(parse_number(kind_, name_or_number, 0, UINT32_MAX));
  }
  if (const auto found = numbers_.find(name_or_number); found != numbers_.end()) return found->second;
  throw UsageError("no " + kind_ + " is named " + proto::in_quotes(name_or_number) +
                   "; give its number, or the file that defines it with --rules");
}

std::string NameTable::name(std::uint32_t number) const {
  const auto found = names_.find(number);
  return found == names_.end() ? std::to_string(number) : found->second;
}

Names::Names(const std::optional<std::string>& rules_path) {
  const auto learn = [this](const proto::RulesFile& file) {
    for (const auto& peer : file.rules.peer()) peers.define(peer.type(), peer.name());
    for (const auto& type : file.rules.type()) types.define(type.type(), type.name());
  };
  learn(proto::parse_rules(system_rules(), "the system rules"));
  if (!rules_path) return;
  const proto::RulesFile file = proto::parse_rules(proto::read_rules_bytes(*rules_path), *rules_path);
  learn(file);
  fingerprint = file.fingerprint;
}

void declare_rules_flag(Command& command, std::optional<std::string>& path) {
  command.file("--rules", path, "The rules file, for the names of types").environment("MX_RULES");
}

}  // namespace mx::cli
