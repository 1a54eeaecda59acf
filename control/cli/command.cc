#include "control/cli/command.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

#include "control/cli/output.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

// Set while parsing and run after it, so that no command starts before every argument has been checked.
std::function<int()> chosen_action;
const CLI::App* forwarding_command = nullptr;

constexpr double kMostSeconds = 1e9;

template <typename Number>
bool parse_whole(const std::string& text, Number& number) {
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  return result.ec == std::errc() && result.ptr == text.data() + text.size();
}

double parse_seconds(const std::string& flag, const std::string& text) {
  double seconds = 0;
  if (parse_whole(text, seconds) && seconds > 0 && seconds <= kMostSeconds) return seconds;
  throw UsageError(
      fmt::format("{}: {} is not a number of seconds over 0 and up to 1e9, such as 0.5", flag, proto::in_quotes(text)));
}

std::string full_name(const CLI::App& app) {
  return app.get_parent() == nullptr ? app.get_name() : full_name(*app.get_parent()) + " " + app.get_name();
}

const CLI::App& innermost_command(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return chosen.empty() ? app : innermost_command(*chosen.front());
}

std::string help_text(const CLI::App& app) {
  return app.get_formatter()->make_help(&app, full_name(app), CLI::AppFormatMode::Normal);
}

void add_help_command(const CLI::App& app, Command& program) {
  const auto words = std::make_shared<std::vector<std::string>>();
  Command help = program.subcommand("help", "Show a command's flags");
  help.texts("COMMAND", "", *words, "The command, such as `device list`");
  help.action([&app, words] {
    const CLI::App* command = &app;
    for (const std::string& word : *words) {
      if (command->get_option_no_throw("--action") != nullptr) break;  // its actions share its help
      const auto found = command->get_subcommands([&](const CLI::App* each) { return each->get_name() == word; });
      if (found.empty()) throw UsageError(full_name(*command) + " has no command " + proto::in_quotes(word));
      command = found.front();
    }
    print(help_text(*command));
    return kSucceeded;
  });
}

void parse_arguments(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
    const CLI::Option* const action = innermost_command(app).get_option_no_throw("--action");
    if (action != nullptr && action->empty()) throw UsageError("name an action: " + action->get_description());
  } catch (const CLI::CallForHelp&) {
    chosen_action = [&app] { return print(help_text(innermost_command(app))), kSucceeded; };
  } catch (const CLI::CallForVersion& version) {
    chosen_action = [line = std::string(version.what())] { return print_line(line), kSucceeded; };
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (chosen_action) return;
  std::string names;
  for (const CLI::App* each : innermost_command(app).get_subcommands({})) names += " " + each->get_name();
  throw UsageError("name a command:" + names);
}

}  // namespace

std::uint64_t parse_number(const std::string& flag, const std::string& text, std::uint64_t least, std::uint64_t most) {
  std::uint64_t number = 0;
  if (parse_whole(text, number) && number >= least && number <= most) return number;
  throw UsageError(fmt::format("{}: {} is not a whole number from {} to {}", flag.substr(flag.rfind(',') + 1),
                               proto::in_quotes(text), least, most));
}

Flag Flag::required() { return Flag(option_->required()); }
Flag Flag::environment(const std::string& variable) { return Flag(option_->envname(variable)); }
Flag Flag::needs(Flag other) { return Flag(option_->needs(other.option_)); }
Flag Flag::excludes(Flag other) { return Flag(option_->excludes(other.option_)); }

Command Command::subcommand(const std::string& name, const std::string& summary) {
  // At most one, so that an argument which happens to be another command's name stays an argument.
  app_->require_subcommand(0, 1);
  return Command(app_->add_subcommand(name, summary)->group("Commands")->footer("")->fallthrough());
}

Command& Command::details(const std::string& text) {
  app_->footer(text);
  return *this;
}

void Command::action(std::function<int()> run) {
  app_->callback([run = std::move(run)] { chosen_action = run; });
}

void Command::forwarding_action(std::function<int(const std::vector<std::string>&)> run) {
  forwarding_command = app_;
  app_->prefix_command()->fallthrough(false)->set_help_flag();
  action([app = app_, run = std::move(run)] { return run(app->remaining()); });
}

Flag Command::toggle(const std::string& names, bool& target, const std::string& help) {
  return Flag(app_->add_flag_callback(
      names, [&target] { target = true; }, help));
}

Flag Command::parsed(const std::string& names, const std::string& value, const std::string& shown_default,
                     const std::string& help, const std::function<void(const std::string&)>& parse) {
  return Flag(app_->add_option_function<std::string>(names, parse, help)->type_name(value)->default_str(shown_default));
}

Flag Command::text(const std::string& names, const std::string& value, std::string& target, const std::string& help) {
  return parsed(names, value, target, help, [&target](const std::string& given) { target = given; });
}

Flag Command::text(const std::string& names, const std::string& value, std::optional<std::string>& target,
                   const std::string& help) {
  return parsed(names, value, "", help, [&target](const std::string& given) { target = given; });
}

Flag Command::file(const std::string& names, std::optional<std::string>& target, const std::string& help) {
  return parsed(names, "FILE", "", help, [&target](const std::string& given) {
    if (!given.empty()) target = given;
  });
}

Flag Command::texts(const std::string& names, const std::string& value, std::vector<std::string>& target,
                    const std::string& help) {
  const auto take = [&target](const CLI::results_t& given) { return target = given, true; };
  CLI::Option* option = app_->add_option(names, take, help)->type_name(value)->take_all();
  if (!target.empty()) option->default_str(target.front());
  // A flag takes one value each time: with allow_extra_args() CLI11 would read a pattern such as [a,b] as a list.
  if (option->get_positional()) option->expected(1, -1)->allow_extra_args();
  return Flag(option);
}

Flag Command::seconds(const std::string& names, double& target, const std::string& help) {
  return parsed(names, "SECONDS", target > 0 ? fmt::format("{}", target) : "", help,
                [names, &target](const std::string& given) { target = parse_seconds(names, given); });
}

Flag Command::timeout(double& target, const std::string& help) {
  return parsed(
      "--timeout", "SECONDS", fmt::format("{}", target), help + "; negative: for ever",
      [&target](const std::string& given) {
        if (!absl::SimpleAtod(given, &target) || std::isnan(target)) {
          throw UsageError("--timeout: " + proto::in_quotes(given) + " is not a number of seconds, such as 0.5");
        }
        if (target < 0 || target > kMostSeconds) target = kMostSeconds;
      });
}

void Command::choice_of_action(const std::vector<std::string>& choices, std::string& target) {
  const std::string listed = fmt::format("{}", fmt::join(choices, " "));
  app_->add_option("ACTION,--action", target, listed)->type_name("")->check(CLI::IsMember(choices).description(""));
}

int run_program(int argc, char** argv, const std::function<void(Command&)>& declare,
                const std::function<void()>& prepare) {
  CLI::App app("Operates mxd brokers, and talks to their peers.", "mxcontrol");
  app.set_version_flag("--version", "mxcontrol " MX_VERSION);
  app.get_formatter()->column_width(36);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  try {
    Command program(&app);
    declare(program);
    add_help_command(app, program);
    parse_arguments(app, argc, argv);
    if (&innermost_command(app) != forwarding_command) prepare();
    const int status = std::exchange(chosen_action, nullptr)();
    flush_output();
    return status;
  } catch (const UsageError& error) {
    complain(error.what());
    complain("see `" + full_name(innermost_command(app)) + " --help`");
    return kBadUsage;
  } catch (const std::exception& error) {
    complain(error.what());
    return kFailed;
  }
}

}  // namespace mx::cli
