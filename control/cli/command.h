// How a command of mxcontrol declares its flags and its action. It keeps CLI11, which is slow to compile, in one file.
// Main thread.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace mx::cli {

// An action returns one of these. What it throws is printed; UsageError exits with kBadUsage, the rest with kFailed.
inline constexpr int kSucceeded = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A decimal number from `least` to `most`. Throws UsageError, which names `flag`.
std::uint64_t parse_number(const std::string& flag, const std::string& text, std::uint64_t least = 0,
                           std::uint64_t most = std::numeric_limits<std::uint64_t>::max());

class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}
  Flag required();
  Flag environment(const std::string& variable);
  Flag needs(Flag other);
  Flag excludes(Flag other);

 private:
  CLI::Option* option_;
};

// `names` is "-M,--multiplexer", or "FILE" for a positional argument; `value` names the value in the help. What a
// target holds when it is declared is its default. Targets must live as long as the action: let it own them.
class Command {
 public:
  explicit Command(CLI::App* app) : app_(app) {}

  // A command with subcommands needs one of them.
  Command subcommand(const std::string& name, const std::string& summary);
  Command& details(const std::string& text);  // shown below the flags
  void action(std::function<int()> run);

  Flag toggle(const std::string& names, bool& target, const std::string& help);
  Flag text(const std::string& names, const std::string& value, std::string& target, const std::string& help);
  Flag text(const std::string& names, const std::string& value, std::optional<std::string>& target,
            const std::string& help);
  // A FILE, for which an empty value is the same as no flag.
  Flag file(const std::string& names, std::optional<std::string>& target, const std::string& help);
  Flag texts(const std::string& names, const std::string& value, std::vector<std::string>& target,
             const std::string& help);
  Flag seconds(const std::string& names, double& target, const std::string& help);  // over 0
  // --timeout, which may be 0, or negative for no limit.
  Flag timeout(double& target, const std::string& help);
  // The first argument or --action, which must be one of `choices`.
  void choice_of_action(const std::vector<std::string>& choices, std::string& target);

  template <typename Unsigned>
  Flag number(const std::string& names, Unsigned& target, const std::string& help, std::uint64_t least = 0,
              std::uint64_t most = std::numeric_limits<Unsigned>::max()) {
    return parsed(names, "N", target == 0 ? "" : std::to_string(target), help, [=, &target](const std::string& given) {
      target = static_cast<Unsigned>(parse_number(names, given, least, most));
    });
  }

  // A flag whose value goes to `parse`, which may throw UsageError.
  Flag parsed(const std::string& names, const std::string& value, const std::string& shown_default,
              const std::string& help, const std::function<void(const std::string&)>& parse);

  // The action gets every argument after the command's name, --help included, and runs without `prepare`.
  void forwarding_action(std::function<int(const std::vector<std::string>&)> run);

 private:
  CLI::App* app_;
};

// Declares `help`, then parses the arguments and runs the chosen action after `prepare`. Returns the exit status.
int run_program(int argc, char** argv, const std::function<void(Command&)>& declare,
                const std::function<void()>& prepare);

}  // namespace mx::cli
