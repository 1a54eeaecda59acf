// `send`, `query`, `listen` and `reply`: a peer of any type, from the shell. Main thread.
#include <fmt/core.h>
#include <unistd.h>

#include "control/cli/commands.h"
#include "control/cli/consume.h"
#include "control/cli/delivery_check.h"
#include "control/cli/json.h"
#include "control/cli/ordered_sender.h"
#include "control/cli/output.h"
#include "proto/bounds.h"
#include "proto/reserved.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

using multiplexer::MultiplexerMessage;
using multiplexer::ThreadedClient;

struct MessageFlags {
  BrokerFlags brokers;
  std::string peer_type;
  std::optional<std::string> rules;

  // What to send.
  std::string type;
  std::optional<std::string> payload;
  std::optional<std::string> key;
  std::string workflow;
  std::uint64_t to = 0;
  bool lines = false;
  bool echo = false;

  // What to receive, and how to show it.
  ConsumeFlags limits;
  std::vector<std::string> wanted_types;
  std::vector<std::string> key_patterns;
  bool json = false;
  bool raw = false;

  std::string whole_payload() const { return payload ? *payload : read_whole("-", proto::kMaxMessageBytes); }
};

// Bytes pass as they are, except to a terminal, which would obey them.
void print_payload(const std::string& payload, bool as_line) {
  static const bool terminal = ::isatty(STDOUT_FILENO) != 0;
  print(terminal ? proto::printable(payload) : payload);
  if (terminal || as_line) print("\n");
}

void print_message(const MultiplexerMessage& message, const Names& names, const MessageFlags& flags) {
  if (flags.raw) return print_payload(message.message(), true);
  Json fields = Json::object();
  if (flags.json) fields["type"] = message.type();
  fields[flags.json ? "type_name" : "type"] = names.types.name(message.type());
  fields["id"] = std::to_string(message.id());
  fields["sender"] = std::to_string(message.sender());
  if (message.to() != 0) fields["to"] = std::to_string(message.to());
  if (message.references() != 0) fields["references"] = std::to_string(message.references());
  if (message.has_key()) set_bytes(fields, "key", message.key());
  if (message.retained()) fields["retained"] = true;
  if (!message.workflow().empty()) set_bytes(fields, "workflow", message.workflow());
  set_bytes(fields, "payload", message.message());
  flags.json ? print_json(fields) : print_line(format_fields(fields));
}

std::uint32_t own_type(const Names& names, const std::string& type) {
  const std::uint32_t number = names.types.number(type);
  if (number > proto::message_type::kLastReserved) return number;
  throw UsageError("message type " + type + " belongs to the protocol; yours are above 99");
}

// Without an id or a payload.
MultiplexerMessage envelope_of(const MessageFlags& flags, const Names& names) {
  MultiplexerMessage message;
  message.set_type(own_type(names, flags.type));
  if (flags.key) {
    if (flags.key->size() > proto::kMaxKeyBytes) throw UsageError("--key: a key has 256 bytes at most");
    message.set_key(*flags.key);
  }
  if (!flags.workflow.empty()) message.set_workflow(flags.workflow);
  if (flags.to != 0) {
    message.set_to(flags.to);
    message.set_report_delivery_error(true);
  }
  return message;
}

void for_each_input_line(const std::function<void(std::string_view)>& take) {
  const auto take_line = [&](std::string_view line) { take(line.substr(0, line.size() - line.ends_with('\r'))); };
  std::string rest;
  char block[65536];
  while (const std::size_t count = read_input(block, sizeof block)) {
    std::size_t start = 0;
    std::size_t end = rest.size();
    for (rest.append(block, count); (end = rest.find('\n', end)) != std::string::npos; start = ++end) {
      take_line(std::string_view(rest).substr(start, end - start));
    }
    rest.erase(0, start);
    if (rest.size() > proto::kMaxMessageBytes) throw std::length_error("a line of the input is over 128 MiB");
  }
  if (!rest.empty()) take_line(rest);
}

int send_messages(const MessageFlags& flags) {
  const Names names(flags.rules);
  MultiplexerMessage message = envelope_of(flags, names);
  Session session(flags.brokers, names.peers.number(flags.peer_type));
  session.stay_out_of_routing();
  session.follow_prefixed_names();
  session.connect();
  DeliveryCheck check(session, names);
  OrderedSender sender(session);
  const auto send = [&](std::string_view payload) {
    message.set_message(payload.data(), payload.size());
    sender.send(message);
    check.poll();
  };
  flags.lines ? for_each_input_line(send) : send(flags.whole_payload());
  const int status = check.finish(sender.sent());
  sender.require_no_gap();
  return status;
}

int send_query(const MessageFlags& flags) {
  const Names names(flags.rules);
  MultiplexerMessage request = envelope_of(flags, names);
  Session session(flags.brokers, names.peers.number(flags.peer_type));
  session.stay_out_of_routing();
  session.connect();
  request.set_message(flags.whole_payload());
  const ThreadedClient::Result result = session.client().query(request, static_cast<float>(flags.brokers.timeout));
  switch (result.outcome) {
    case ThreadedClient::REPLIED:
      break;
    case ThreadedClient::TIMED_OUT:
      throw std::runtime_error("no reply came within --timeout");
    case ThreadedClient::FAILED:
      throw std::runtime_error("no backend took the request");
    default:
      throw std::runtime_error("the connection ended before a reply came");
  }
  const MultiplexerMessage& reply = *result.reply.third;
  const bool failed = reply.type() == proto::message_type::kBackendError;
  if (flags.json) print_message(reply, names, flags);
  if (failed) throw std::runtime_error("the backend failed: " + reply.message());
  if (!flags.json) print_payload(reply.message(), false);
  return kSucceeded;
}

// Prints each wanted message, after `respond` if there is one.
int receive_messages(const MessageFlags& flags, const Names& names,
                     const std::function<bool(ThreadedClient&, const Event&)>& respond) {
  std::set<std::uint32_t> types;
  ThreadedClient::KeyFilters filters;
  for (const std::string& name : flags.wanted_types) {
    types.insert(own_type(names, name));
    if (!flags.key_patterns.empty()) filters[own_type(names, name)] = flags.key_patterns;
  }
  Session session(flags.brokers, names.peers.number(flags.peer_type));
  if (!filters.empty()) session.client().set_key_filters(filters);
  if (respond) session.client().set_search_policy([] { return true; });
  return consume(session, flags.limits, [&](const Event& event) {
    if (!types.empty() && !types.contains(event.message->type())) return false;
    if (respond && !respond(session.client(), event)) return false;
    print_message(*event.message, names, flags);
    return true;
  });
}

int reply_to_requests(const MessageFlags& flags) {
  const Names names(flags.rules);
  const std::uint32_t type = own_type(names, flags.type);
  const std::string payload = flags.echo ? "" : flags.whole_payload();
  return receive_messages(flags, names, [&](ThreadedClient& client, const Event& event) {
    const MultiplexerMessage& request = *event.message;
    if (request.references() != 0 || request.sender() == 0) return false;  // answering an answer could loop
    MultiplexerMessage reply = client.new_message(type, flags.echo ? request.message() : payload);
    reply.set_to(request.sender());
    reply.set_references(request.id());
    if (request.has_workflow()) reply.set_workflow(request.workflow());
    client.send(reply, event.connection);
    return true;
  });
}

void declare_peer(Command& command, MessageFlags& flags) {
  command.text("--as", "PEER_TYPE", flags.peer_type, "The peer type to connect as, by name or number")
      .environment("MX_PEER_TYPE")
      .required();
  declare_rules_flag(command, flags.rules);
  flags.brokers.declare(command);
}

// Returns PAYLOAD.
Flag declare_content(Command& command, MessageFlags& flags, const std::string& whose) {
  command.text("TYPE", "", flags.type, whose + " type, by name or number").required();
  return command.text("PAYLOAD", "", flags.payload, whose + " payload; without it, standard input");
}

void declare_addressing(Command& command, MessageFlags& flags) {
  command.text("--key", "TEXT", flags.key, "The message's key");
  command.number("--to", flags.to, "Send to this instance id, whatever the rules say", 1);
  command.text("--workflow", "TEXT", flags.workflow, "A trace id");
}

void declare_receiving(Command& command, MessageFlags& flags) {
  const Flag type = command.texts("--type", "TYPE", flags.wanted_types, "Pass over other types; repeatable");
  command.texts("--key", "PATTERN", flags.key_patterns, "An RE2 pattern for whole keys; repeatable").needs(type);
  flags.limits.declare(command);
  const Flag json = command.toggle("--json", flags.json, "One JSON object for each message");
  command.toggle("--raw", flags.raw, "Only the payloads, each with a newline").excludes(json);
  declare_peer(command, flags);
}

}  // namespace

void add_message_commands(Command& program) {
  const auto flags = std::make_shared<MessageFlags>();

  Command send = program.subcommand("send", "Send a message, or one for each line of input");
  send.details(
      "It waits until a broker has routed everything. The exit status is 1 if a message was reported undelivered.\n"
      "Example: mxcontrol send --rules my.rules --as CLIENT NEWS hello --key eu");
  const Flag payload = declare_content(send, *flags, "The message's");
  send.toggle("--lines", flags->lines, "One message for each line of standard input, in order").excludes(payload);
  declare_addressing(send, *flags);
  declare_peer(send, *flags);
  send.action([flags] { return send_messages(*flags); });

  Command query = program.subcommand("query", "Send a request, and print the payload of its reply");
  query.details("--timeout holds for each stage: the request, the search for another backend, and the repeat.");
  declare_content(query, *flags, "The request's");
  declare_addressing(query, *flags);
  query.toggle("--json", flags->json, "The whole reply as a JSON object");
  declare_peer(query, *flags);
  query.action([flags] { return send_query(*flags); });

  Command listen = program.subcommand("listen", "Print the messages that a peer type gets, until Ctrl-C");
  listen.details("It is a real peer: it takes its share of ANY messages. To watch only, use `recording tap`.");
  declare_receiving(listen, *flags);
  listen.action([flags] { return receive_messages(*flags, Names(flags->rules), nullptr); });

  Command reply = program.subcommand("reply", "Stand in for a backend: print and answer each request, until Ctrl-C");
  const Flag answer = declare_content(reply, *flags, "The replies'");
  reply.toggle("--echo", flags->echo, "Answer with the request's own payload").excludes(answer);
  declare_receiving(reply, *flags);
  reply.action([flags] { return reply_to_requests(*flags); });
}

}  // namespace mx::cli
