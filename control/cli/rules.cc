// `rules reload` and `rules status`. Main thread.
#include "control/cli/commands.h"
#include "control/cli/control_calls.h"
#include "control/cli/json.h"
#include "control/cli/output.h"
#include "proto/reserved.h"

namespace mx::cli {
namespace {

using multiplexer::RulesControl;
using multiplexer::RulesStatus;

struct RulesFlags {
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

int ask_about_rules(const RulesFlags& flags, RulesControl::Action action) {
  Session session(flags.brokers, proto::peer_type::kRulesController);
  const bool all_reached = session.connect();
  std::set<std::string> fingerprints;
  ControlCalls calls(session, proto::message_type::kRulesControl, [&](const Event& answer) {
    const auto status = multiplexer::parse_message<RulesStatus>(*answer.message);
    const Json fields = describe_rules(answer, status, action);
    flags.json ? print_json(fields) : print_line(format_fields(fields));
    fingerprints.insert(status.fingerprint());
    if (!status.error().empty()) calls.fail(answer.connection, status.error());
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
  const auto add = [&](const std::string& name, const std::string& summary, RulesControl::Action action) {
    const auto flags = std::make_shared<RulesFlags>();
    Command command = rules.subcommand(name, summary);
    command.details("Prints a line for each broker. The exit status is 1 if any is not reached, or refuses.");
    command.toggle("--json", flags->json, "One JSON object for each broker");
    flags->brokers.declare(command);
    command.action([flags, action] { return ask_about_rules(*flags, action); });
  };
  add("reload", "Have each broker read its rules file now; a bad file changes nothing", RulesControl::RELOAD);
  add("status", "Show the rules that each broker uses, and why a newer file was refused", RulesControl::STATUS);
}

}  // namespace mx::cli
