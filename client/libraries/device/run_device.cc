// The main() of a device: flags, the controller and the exit status. The main thread.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <map>

#include "client/libraries/device/console.h"
#include "multiplexer/device/controller.h"
#include "multiplexer/device/device.h"

namespace multiplexer::device {
namespace {

constexpr int EXIT_BAD_FLAGS = 2;

// The exit status if the program is to end here.
std::optional<int> read_flags(Properties& properties, int argc, const char* const* argv) {
  CLI::App app("A device: one stage of a pipeline.");
  std::map<std::string, std::vector<std::string>> given;
  for (const Properties::Flag& flag : properties.flags()) {
    const std::string names = flag.name == "multiplexer" ? "-M,--multiplexer" : "--" + flag.name;
    CLI::Option* const option = app.add_option(names, given[flag.name], flag.help);
    option->type_name("VALUE")->default_str(properties.text(flag.name));
    if (flag.name != "multiplexer" && flag.name != "channel-config") {
      option->expected(1)->allow_extra_args(false)->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : EXIT_BAD_FLAGS;
  }
  for (const auto& [key, values] : given) {
    if (!values.empty()) {
      properties.set(key, fmt::format("{}", fmt::join(values, ";")));
    }
  }
  return std::nullopt;
}

}  // namespace

int run_device(Device& device, int argc, const char* const* argv) {
  try {
    if (const std::optional<int> status = read_flags(device.properties(), argc, argv)) {
      return *status;
    }
    const Control control = parse_control(device.properties().text("control"));
    Controller controller(device.machine(), control);
    const Console console(controller, {.catch_signals = device.properties().boolean("catch-signals"),
                                       .read_keys = control == Control::INTERACTIVE});
    device.run_state_machine();
    return 0;
  } catch (const std::exception& error) {
    log(Severity::ERROR, fmt::format("Uncaught exception reached the top of main: {}", error.what()));
  } catch (...) {
    log(Severity::ERROR, "Uncaught exception reached the top of main: it is no std::exception");
  }
  return 1;
}

}  // namespace multiplexer::device
