// `peers`: who is connected to each broker. Main thread.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "control/cli/commands.h"
#include "control/cli/monitor_client.h"
#include "control/cli/output.h"

namespace mx::cli {
namespace {

struct PeersFlags {
  std::vector<std::string> monitors{kDefaultMonitor};
  std::vector<std::string> types;
  double timeout = 5;
  bool json = false;
};

std::string cell_of(const Json& peer, const char* field) {
  const Json& value = peer.at(field);
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string routing_cell(const Json& routing) {
  std::string paths;
  for (const char* path : {"any", "all", "last_resort"}) {
    if (routing.value(path, false)) paths += (paths.empty() ? "" : ",") + std::string(path);
  }
  return paths.empty() ? "off" : paths;
}

bool has_wanted_type(const Json& peer, const std::vector<std::string>& types) {
  return types.empty() || std::any_of(types.begin(), types.end(), [&](const std::string& type) {
           return type == cell_of(peer, "type_name") || type == cell_of(peer, "type");
         });
}

void print_peer_table(const Json& peers) {
  Table table({"BROKER", "TYPE", "ID", "ADDRESS", ">SHARD", "ROUTING", ">QUEUED", ">FROM IT", ">TO IT", ">DROPPED",
               ">HOLDS", ">HELD S", "LINK", "NAME", "HOST", ">PID", "SDK", "FILTERS"});
  for (const Json& peer : peers) {
    std::vector<std::string> cells{cell_of(peer, "monitor"),
                                   cell_of(peer, "type_name"),
                                   cell_of(peer, "id"),
                                   cell_of(peer, "address"),
                                   cell_of(peer, "shard"),
                                   routing_cell(peer.at("routing")),
                                   cell_of(peer, "queued_messages"),
                                   cell_of(peer, "received_messages"),
                                   cell_of(peer, "sent_messages"),
                                   cell_of(peer, "dropped_messages"),
                                   std::to_string(peer.value("held_senders", 0U)),
                                   fmt::format("{:.1f}", peer.value("held_seconds", 0.0)),
                                   peer.value("shared_memory", false) ? "memory" : "tcp"};
    std::ranges::move(label_cells(peer), std::back_inserter(cells));
    table.add(std::move(cells));
  }
  print(table.text());
  for (const Json& peer : peers) {
    if (peer.value("held_senders", 0U) > 0) announce(holding_notice(peer));
  }
}

// Gives each peer `missing_from`: those of the brokers that do not have it.
void note_missing(Json& peers, const std::vector<std::string>& monitors) {
  std::set<std::pair<std::string, std::string>> present;
  for (const Json& peer : peers) present.emplace(cell_of(peer, "id"), cell_of(peer, "monitor"));
  for (Json& peer : peers) {
    peer["missing_from"] = Json::array();
    for (const std::string& monitor : monitors) {
      if (!present.contains({cell_of(peer, "id"), monitor})) peer["missing_from"].push_back(monitor);
    }
  }
}

void announce_missing(const Json& peers) {
  std::set<std::string> told;
  for (const Json& peer : peers) {
    if (peer["missing_from"].empty() || !told.insert(cell_of(peer, "id")).second) continue;
    std::string monitors;
    for (const Json& monitor : peer["missing_from"])
      monitors += (monitors.empty() ? "" : ", ") + monitor.get<std::string>();
    const std::string name = peer.value("name", "");
    announce(fmt::format("{} {}{} is missing from {}{}", cell_of(peer, "type_name"), cell_of(peer, "id"),
                         name.empty() ? "" : " (" + name + ")", monitors,
                         peer.value("is_consumer", false) ? ", and gets nothing that is sent there" : ""));
  }
}

// Sorted by type, then id.
std::vector<Json> fetch_peers(const MonitorClient& monitor, const std::vector<std::string>& types) {
  std::vector<Json> wanted;
  for (Json& peer : monitor.peers()) {
    peer["monitor"] = monitor.address();
    if (has_wanted_type(peer, types)) wanted.push_back(std::move(peer));
  }
  std::sort(wanted.begin(), wanted.end(), [](const Json& one, const Json& other) {
    return one["type_name"] != other["type_name"] ? one["type_name"] < other["type_name"] : one["id"] < other["id"];
  });
  return wanted;
}

int list_peers(const PeersFlags& flags) {
  Json peers = Json::array();
  std::vector<std::string> answered;
  for (const std::string& address : flags.monitors) {
    const MonitorClient monitor(address, flags.timeout);
    try {
      for (Json& peer : fetch_peers(monitor, flags.types)) peers.push_back(std::move(peer));
      answered.push_back(monitor.address());
    } catch (const std::runtime_error& error) {
      complain(error.what());
    }
  }
  note_missing(peers, answered);
  if (!answered.empty()) flags.json ? print_json(peers) : print_peer_table(peers);
  announce_missing(peers);
  return answered.size() == flags.monitors.size() ? kSucceeded : kFailed;
}

}  // namespace

void add_peers_command(Command& program) {
  const auto flags = std::make_shared<PeersFlags>();
  Command peers = program.subcommand("peers", "List the peers that are connected to brokers");
  peers.details(
      "QUEUED, FROM IT, TO IT and DROPPED count messages. HOLDS counts the senders that wait for this reader now,\n"
      "and HELD S the seconds for which it has held any. The exit status is 1 if any broker fails to answer.");
  peers.texts("-m,--monitor-address", "HOST:PORT", flags->monitors, "A broker's monitor; repeatable");
  peers.texts("--type", "PEER_TYPE", flags->types, "Only peers of this type, by name or number; repeatable");
  peers.seconds("--timeout", flags->timeout, "How long to wait for each broker");
  peers.toggle("--json", flags->json, "A JSON array, with byte counts too");
  peers.action([flags] { return list_peers(*flags); });
}

}  // namespace mx::cli
