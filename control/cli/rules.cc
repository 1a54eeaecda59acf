// `rules reload` and `rules status`. Main thread.
#include <fmt/core.h>

#include "control/cli/commands.h"
#include "control/cli/control_calls.h"
#include "control/cli/json.h"
#include "control/cli/output.h"
#include "proto/reserved.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

using multiplexer::RulesControl;
using multiplexer::RulesStatus;

struct RulesFlags {
  std::string action;
  BrokerFlags brokers;
  bool json = false;
};

Json describe_rules(const Event& answer, const RulesStatus& status, RulesControl::Action action) {
  Json fields{{"address", to_text(answer.connection.target())}, {"broker", std::to_string(status.multiplexer_id())}};
  if (action == RulesControl::RELOAD) fields["reloaded"] = status.reloaded();
  fields["fingerprint"] = status.fingerprint();
  fields["path"] = status.path();
  fields["loaded"] = format_time(status.loaded_us());
  fields["message_types"] = status.message_types();
  fields["peer_types"] = status.peer_types();
  if (!status.error().empty()) fields["error"] = status.error();
  if (!status.last_error().empty() && status.last_error() != status.error()) fields["last_error"] = status.last_error();
  return fields;
}

// In the form that the Multiplexer's mxcontrol prints, which scripts parse.
std::string rules_line(const RulesStatus& status, RulesControl::Action action) {
  std::string line = fmt::format("multiplexer {}: ", status.multiplexer_id());
  if (!status.error().empty()) {
    line += "error: " + status.error();
    if (status.fingerprint().empty()) return line;
    line += "; keeps ";
  } else if (action == RulesControl::RELOAD) {
    line += status.reloaded() ? "reloaded; " : "unchanged; ";
  }
  std::string loaded = format_time(status.loaded_us());
  loaded.erase(loaded.find('.')).at(loaded.find('T')) = ' ';
  line += fmt::format("rules {} ({} message types, {} peer types) from {}, loaded {} UTC", status.fingerprint(),
                      status.message_types(), status.peer_types(), status.path(), loaded);
  if (!status.error().empty() || status.last_error().empty()) return line;
  return line + "; the file on disk is not in use: " + status.last_error();
}

int ask_about_rules(const RulesFlags& flags) {
  const RulesControl::Action action = flags.action == "reload" ? RulesControl::RELOAD : RulesControl::STATUS;
  Session session(flags.brokers, proto::peer_type::kRulesController);
  const bool all_reached = session.connect();
  std::set<std::string> fingerprints;
  ControlCalls calls(session, proto::message_type::kRulesControl, [&](const Event& answer) {
    const auto status = multiplexer::parse_message<RulesStatus>(*answer.message);
    flags.json ? print_json(describe_rules(answer, status, action))
               : print_line(proto::printable(rules_line(status, action)));
    fingerprints.insert(status.fingerprint());
    if (!status.error().empty()) {
      calls.fail(answer.connection, status.error());
    } else if (!status.last_error().empty()) {
      calls.fail(answer.connection, "its rules file is refused");
    }
  });
  RulesControl request;
  request.set_action(action);
  calls.ask_all(request);
  if (fingerprints.size() > 1) complain("these brokers do not all have the same rules");
  return all_reached ? calls.status() : kFailed;
}

}  // namespace

void add_rules_commands(Command& program) {
  Command rules = program.subcommand("rules", "Reload brokers' rules, or show which are in use");
  rules.details(
      "reload: have each broker read its rules file now; a bad file changes nothing.\n"
      "status: show the rules that each broker uses, and why a newer file was refused.\n"
      "The exit status is 1 if any broker is not reached, refuses, or has a file that it refused.");
  const auto flags = std::make_shared<RulesFlags>();
  rules.choice_of_action({"reload", "status"}, flags->action);
  rules.toggle("--json", flags->json, "One JSON object for each broker");
  flags->brokers.declare(rules);
  rules.action([flags] { return ask_about_rules(*flags); });
}

}  // namespace mx::cli
