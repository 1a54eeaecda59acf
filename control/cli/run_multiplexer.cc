#include "control/cli/run_multiplexer.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "control/cli/output.h"

namespace mx::cli {
namespace {

// Beside mxcontrol as it was invoked, which may be a link; then beside the file itself; else left to PATH.
std::string find_broker() {
  std::error_code ignored;
  const std::filesystem::path invoked = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  for (const auto& self : {invoked, std::filesystem::read_symlink("/proc/self/exe", ignored)}) {
    const std::filesystem::path broker = std::filesystem::absolute(self, ignored).replace_filename("mxd");
    if (std::filesystem::is_regular_file(broker, ignored)) return broker;
  }
  return "mxd";
}

int become_broker(const LogFlags& log, const std::vector<std::string>& forwarded) {
  std::string broker = find_broker();
  std::vector<std::string> arguments = log.as_arguments();
  arguments.insert(arguments.end(), forwarded.begin(), forwarded.end());
  std::vector<char*> pointers{broker.data()};
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  ::setenv("MX_TRADITIONAL_DEFAULTS", "1", 1);
  ::execvp(broker.c_str(), pointers.data());
  throw_errno("cannot run " + broker + ", which must be beside mxcontrol or on PATH");
}

}  // namespace

void add_run_multiplexer_command(Command& program, const LogFlags& log) {
  program.subcommand("run_multiplexer", "Run mxd with the traditional defaults: 0.0.0.0, one thread")
      .details("Every argument goes to mxd; `mxcontrol run_multiplexer --help` lists them.")
      .forwarding_action([&log](const std::vector<std::string>& forwarded) { return become_broker(log, forwarded); });
}

}  // namespace mx::cli
