// Commands and results as the bytes of Cluster.proto. Any thread.
#include "client/libraries/cluster/wire.h"

#include <algorithm>

#include "Cluster.pb.h"

namespace multiplexer::cluster {

std::optional<std::string> encode_command(const WireHeader& header, const Command& command) {
  wire::ForwardCommand message;
  message.set_version(kWireVersion);
  message.set_forward_id(header.forward_id);
  message.set_context(header.context);
  message.set_no_reply(header.no_reply);
  message.set_deadline_ms(command.deadline.time_since_epoch().count());
  message.set_key(command.key);
  message.set_type(command.type);
  message.set_id(command.id);
  message.set_body(command.body);
  message.set_trace(command.trace);
  for (const auto& [name, value] : command.headers) {
    wire::Header* entry = message.add_headers();
    entry->set_name(name);
    entry->set_value(value);
  }
  message.set_caller_tenant(command.caller.tenant);
  message.set_caller_subject(command.caller.subject);
  message.set_caller_service(command.caller.service);
  for (const auto& [name, values] : command.caller.attributes) {
    wire::Attribute* entry = message.add_caller_attributes();
    entry->set_name(name);
    entry->mutable_values()->Add(values.begin(), values.end());
  }
  if (message.ByteSizeLong() > kMaxCommandBytes) return std::nullopt;
  return message.SerializeAsString();
}

std::optional<WireCommand> decode_command(const std::string& bytes) {
  wire::ForwardCommand message;
  if (!message.ParseFromString(bytes) || message.version() == 0 || message.forward_id() == 0) return std::nullopt;
  WireCommand decoded{{message.forward_id(), message.context(), message.no_reply()}, {}};
  Command& command = decoded.command;
  command.deadline = Deadline(std::chrono::milliseconds(message.deadline_ms()));
  command.key = message.key();
  command.type = message.type();
  command.id = message.id();
  command.body = std::move(*message.mutable_body());
  command.trace = message.trace();
  for (const wire::Header& entry : message.headers()) command.headers[entry.name()] = entry.value();
  command.caller = {message.caller_tenant(), message.caller_subject(), message.caller_service(), {}};
  for (const wire::Attribute& entry : message.caller_attributes()) {
    command.caller.attributes[entry.name()].assign(entry.values().begin(), entry.values().end());
  }
  return decoded;
}

std::string encode_reply(std::uint64_t forward_id, const CommandResult& result) {
  wire::ForwardReply message;
  message.set_version(kWireVersion);
  message.set_forward_id(forward_id);
  message.set_status(static_cast<std::uint32_t>(result.status));
  message.set_reason(static_cast<std::uint32_t>(result.reason));
  message.set_body(result.body);
  message.set_node(result.node);
  message.set_token(result.token);
  return message.SerializeAsString();
}

std::optional<WireReply> decode_reply(const std::string& bytes) {
  wire::ForwardReply message;
  if (!message.ParseFromString(bytes) || message.version() == 0) return std::nullopt;
  const bool known_status = message.status() <= static_cast<std::uint32_t>(Status::kNotRun);
  const bool known_reason = message.reason() <= static_cast<std::uint32_t>(Reason::kOther);
  return WireReply{message.forward_id(),
                   {known_status ? static_cast<Status>(message.status()) : Status::kUnknown,
                    known_reason ? static_cast<Reason>(message.reason()) : Reason::kOther,
                    std::move(*message.mutable_body()), message.node(), message.token()}};
}

void default_deadline(Command& command, Duration timeout) {
  if (command.deadline != Deadline()) return;
  command.deadline = std::chrono::ceil<Deadline::duration>(std::chrono::system_clock::now() + timeout);
}

Duration time_left(Deadline deadline) {
  const auto now = std::chrono::system_clock::now();
  const Deadline near = std::chrono::floor<Deadline::duration>(now);
  const std::chrono::hours year(24 * 365);
  return std::clamp<Deadline>(deadline, near - year, near + year) - now;
}

}  // namespace multiplexer::cluster
