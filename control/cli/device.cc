// `device list`, `state`, `set` and `transition`: drives a pipeline's devices through the brokers. Main thread.
#include <algorithm>
#include <sstream>

#include "control/cli/brokers.h"
#include "control/cli/commands.h"
#include "control/cli/json.h"
#include "control/cli/output.h"
#include "multiplexer/device/fleet.h"
#include "multiplexer/threaded_client.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

using multiplexer::device::DeviceReport;
using multiplexer::device::Fleet;
using multiplexer::device::Properties;
using multiplexer::device::Transition;

struct DeviceFlags {
  BrokerFlags brokers;
  std::uint32_t peer_type = multiplexer::device::DEFAULT_CONTROL_PEER_TYPE;
  double wait = 0.5;
  bool json = false;
  std::vector<std::string> ids;
  bool all = false;
  bool in_order = false;
  std::string transitions;
  std::string setting;
};

// Throws if no broker is reached; false if some are not.
bool connect_fleet(Fleet& fleet, const DeviceFlags& flags) {
  const std::vector<HostAndPort> endpoints = flags.brokers.endpoints();
  const std::size_t reached = fleet.client().connect_all(endpoints, static_cast<float>(flags.brokers.timeout));
  bool all_reached = true;
  for (const HostAndPort& endpoint : endpoints) {
    if (const std::string error = fleet.client().connection_error(endpoint.first, endpoint.second); !error.empty()) {
      complain(to_text(endpoint) + ": " + error);
      all_reached = false;
    }
  }
  if (reached == 0) {
    throw std::runtime_error("no broker let peer type " + std::to_string(flags.peer_type) +
                             " in; one must be running, with an entry for that type in its rules");
  }
  return all_reached;
}

// The named devices in the order given, or else all by id. Throws unless each name is one device's.
std::vector<DeviceReport> find_devices(Fleet& fleet, const DeviceFlags& flags) {
  if (flags.ids.empty()) return fleet.list(flags.wait);
  const std::vector<DeviceReport> found = fleet.list(flags.brokers.timeout, flags.ids);
  std::vector<DeviceReport> devices;
  for (const std::string& id : flags.ids) {
    const auto has_id = [&](const DeviceReport& device) { return device.id == id; };
    if (std::any_of(devices.begin(), devices.end(), has_id)) continue;
    const auto count = std::count_if(found.begin(), found.end(), has_id);
    if (count != 1) {
      throw std::runtime_error((count == 0 ? "no device answers to " : "several devices have the id ") +
                               proto::in_quotes(id));
    }
    devices.push_back(*std::find_if(found.begin(), found.end(), has_id));
  }
  return devices;
}

void print_devices(const std::vector<DeviceReport>& devices, const DeviceFlags& flags, bool in_full) {
  Json rows = Json::array();
  Table table({"ID", "STATE", "HOST", ">PID"});
  for (const DeviceReport& device : devices) {
    const std::string state(name(device.state));
    if (!device.error.empty()) complain(device.id + ": " + device.error);
    Json& row = rows.emplace_back(Json::object());
    set_bytes(row, "id", device.id);
    row["state"] = state;
    set_bytes(row, "host", device.host);
    row["pid"] = device.pid;
    if (!device.error.empty()) set_bytes(row, "error", device.error);
    table.add({device.id, state, device.host, std::to_string(device.pid)});
    if (!flags.json && !in_full) print_line(proto::printable(device.id) + " " + state);
  }
  if (flags.json) {
    print_json(rows);
  } else if (in_full) {
    print(table.text());
  }
}

// Finds the devices, lets `act` work on them and prints where they are then.
int with_devices(const DeviceFlags& flags, bool in_full,
                 const std::function<bool(Fleet&, std::vector<DeviceReport>&)>& act = {}) {
  if (act && flags.ids.empty() != flags.all) throw UsageError("give either the ids of devices or --all");
  Fleet fleet(flags.peer_type, flags.brokers.client_options());
  const bool all_reached = connect_fleet(fleet, flags);
  std::vector<DeviceReport> devices = find_devices(fleet, flags);
  if (act && devices.empty()) throw std::runtime_error("no device answers");
  const bool succeeded = !act || act(fleet, devices);
  print_devices(devices, flags, in_full);
  return succeeded && all_reached ? kSucceeded : kFailed;
}

int set_device_property(const DeviceFlags& flags) {
  const std::size_t equals = flags.setting.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw UsageError(proto::in_quotes(flags.setting) + " is not KEY=VALUE");
  }
  const Properties::Values values{{flags.setting.substr(0, equals), flags.setting.substr(equals + 1)}};
  return with_devices(flags, false, [&](Fleet& fleet, std::vector<DeviceReport>& devices) {
    return fleet.request(devices, std::nullopt, values, flags.brokers.timeout);
  });
}

std::vector<Transition> parse_transitions(const std::string& list) {
  std::vector<Transition> transitions;
  try {
    std::istringstream items(list);
    for (std::string text; std::getline(items >> std::ws, text, ',');) {
      text.erase(text.find_last_not_of(" \t\r\n") + 1);
      if (!text.empty()) transitions.push_back(multiplexer::device::parse_transition(text));
    }
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
  if (transitions.empty()) throw UsageError("name a transition");
  return transitions;
}

int request_transitions(const DeviceFlags& flags) {
  const std::vector<Transition> transitions = parse_transitions(flags.transitions);
  if (flags.in_order && flags.all) throw UsageError("--in-order needs the ids of devices, not --all");
  return with_devices(flags, false, [&](Fleet& fleet, std::vector<DeviceReport>& devices) {
    return std::all_of(transitions.begin(), transitions.end(), [&](Transition transition) {
      if (!flags.in_order) return fleet.request(devices, transition, {}, flags.brokers.timeout);
      for (DeviceReport& device : devices) {
        std::vector<DeviceReport> one{device};
        const bool succeeded = fleet.request(one, transition, {}, flags.brokers.timeout);
        device = one.front();
        if (!succeeded) return false;
      }
      return true;
    });
  });
}

}  // namespace

void add_device_commands(Command& program) {
  Command device = program.subcommand("device", "List a pipeline's devices, and drive them through their states");
  const auto flags = std::make_shared<DeviceFlags>();
  const auto add_shared_flags = [&](Command& command) {
    command.number("--peer-type", flags->peer_type, "The devices' --control-peer-type", 100);
    command.seconds("--wait", flags->wait, "How long to collect answers when no device is named");
    command.toggle("--json", flags->json, "A JSON array, with each device's host and process id");
    flags->brokers.declare(command);
  };
  const auto add_choice = [&](Command& command) {
    command.texts("ID", "", flags->ids, "The devices; nothing is done unless all of them answer");
    command.toggle("--all", flags->all, "Every device that answers");
    add_shared_flags(command);
  };

  Command list = device.subcommand("list", "Show every device that answers, with its state, host and process id");
  add_shared_flags(list);
  list.action([flags] { return with_devices(*flags, true); });

  Command state = device.subcommand("state", "Show the states of devices, one a line");
  state.texts("ID", "", flags->ids, "The devices to wait for; without any, all that answer");
  add_shared_flags(state);
  state.action([flags] { return with_devices(*flags, false); });

  Command set = device.subcommand("set", "Set a property of devices");
  set.text("SETTING", "", flags->setting, "KEY=VALUE, such as rate=100 or chans.out.address=host:1980").required();
  add_choice(set);
  set.action([flags] { return set_device_property(*flags); });

  Command transition = device.subcommand("transition", "Request transitions, and wait for the devices to make them");
  transition.details(
      "All devices finish a transition before any gets the next. The first refusal, failure or timeout ends the "
      "command with status 1.");
  transition.text("TRANSITIONS", "", flags->transitions, "Such as Stop or InitDevice,CompleteInit,Bind").required();
  transition.toggle("--in-order", flags->in_order, "One device after another, as named; stop a pipeline this way");
  add_choice(transition);
  transition.action([flags] { return request_transitions(*flags); });
}

}  // namespace mx::cli
