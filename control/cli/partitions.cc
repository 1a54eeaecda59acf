// `partitions`: who owns which partition of a service, as its lease store has it. Main thread.
#include <fmt/format.h>

#include <map>
#include <set>

#include "control/cli/commands.h"
#include "control/cli/json.h"
#include "control/cli/output.h"
#include "multiplexer/cluster/etcd_lease_store.h"
#include "multiplexer/cluster/route_table.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

namespace cluster = multiplexer::cluster;

struct PartitionsFlags {
  cluster::EtcdOptions etcd;
  std::string service;
  std::optional<std::string> context;
  std::vector<std::string> keys;
  double timeout = 5;
  bool all = false;
  bool json = false;
};

struct GroupRoutes {
  cluster::LeaseGroup group;
  cluster::RouteTable routes;
};

// The partitions to list one by one, each with the key that was asked for, if any.
std::vector<std::pair<std::string, std::uint32_t>> partitions_asked_for(const PartitionsFlags& flags,
                                                                        const cluster::LeaseGroup& group) {
  std::vector<std::pair<std::string, std::uint32_t>> asked;
  for (const std::string& key : flags.keys) asked.emplace_back(key, cluster::partition_of(key, group.partitions));
  for (std::uint32_t partition = 0; flags.keys.empty() && partition < group.partitions; ++partition) {
    asked.emplace_back("", partition);
  }
  return asked;
}

bool is_draining(const cluster::Member& member, const std::string& context) {
  for (const cluster::GroupShare& share : member.groups) {
    if (share.context == context) return share.draining;
  }
  return false;
}

void print_group_json(const PartitionsFlags& flags, const GroupRoutes& shown) {
  Json members = Json::array();
  for (const cluster::Member& member : shown.routes.members()) {
    members.push_back({{"id", std::to_string(member.id)},
                       {"name", member.name},
                       {"draining", is_draining(member, shown.group.context)}});
  }
  Json partitions = Json::array();
  for (const auto& [key, partition] : partitions_asked_for(flags, shown.group)) {
    const auto lease = shown.routes.owner(partition);
    const auto assignee = shown.routes.assignee(partition);
    Json entry = {{"partition", partition},
                  {"owner", lease ? Json(std::to_string(lease->holder)) : Json()},
                  {"token", lease ? Json(std::to_string(lease->token)) : Json()},
                  {"assignee", assignee ? Json(std::to_string(*assignee)) : Json()}};
    if (!flags.keys.empty()) set_bytes(entry, "key", key);
    partitions.push_back(std::move(entry));
  }
  print_json({{"service", shown.group.service},
              {"context", shown.group.context},
              {"members", members},
              {"partitions", partitions}});
}

void print_each_partition(const PartitionsFlags& flags, const GroupRoutes& shown) {
  std::vector<std::string> titles = {">PARTITION", "OWNER", "ID", ">TOKEN", "MOVING TO"};
  if (!flags.keys.empty()) titles.insert(titles.begin(), "KEY");
  Table table(titles);
  for (const auto& [key, partition] : partitions_asked_for(flags, shown.group)) {
    const auto lease = shown.routes.owner(partition);
    const auto assignee = shown.routes.assignee(partition);
    const bool moving = assignee && (!lease || lease->holder != *assignee);
    std::vector<std::string> cells = {std::to_string(partition), lease ? shown.routes.member(lease->holder)->name : "-",
                                      lease ? std::to_string(lease->holder) : "-",
                                      lease ? std::to_string(lease->token) : "-",
                                      moving ? shown.routes.member(*assignee)->name : "-"};
    if (!flags.keys.empty()) cells.insert(cells.begin(), key);
    table.add(std::move(cells));
  }
  print(table.text());
}

void print_group(const PartitionsFlags& flags, const GroupRoutes& shown) {
  std::map<cluster::NodeId, std::size_t> owned;  // 0 stands for nobody
  std::map<cluster::NodeId, std::size_t> assigned;
  for (std::uint32_t partition = 0; partition < shown.group.partitions; ++partition) {
    ++owned[shown.routes.owner(partition).value_or(cluster::Lease{}).holder];
    ++assigned[shown.routes.assignee(partition).value_or(0)];
  }
  print_line(fmt::format("{}/{}: {} partitions, {} without an owner", shown.group.service, shown.group.context,
                         shown.group.partitions, owned[0]));
  if (flags.all || !flags.keys.empty()) return print_each_partition(flags, shown);
  Table table({"NODE", "ID", "STATE", ">OWNS", ">ASSIGNED"});
  for (const cluster::Member& member : shown.routes.members()) {
    table.add({member.name, std::to_string(member.id),
               is_draining(member, shown.group.context) ? "draining" : "serving", std::to_string(owned[member.id]),
               std::to_string(assigned[member.id])});
  }
  print(table.text());
}

int list_partitions(PartitionsFlags flags) {
  flags.etcd.request_timeout =
      std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(std::min(flags.timeout, 86'400.0)));
  std::optional<cluster::EtcdLeaseStore> store;
  try {
    cluster::LeaseGroup{flags.service, flags.context.value_or("any")}.validate();
    store.emplace(flags.etcd);
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }

  const std::vector<cluster::Member> members = store->members(flags.service);
  std::set<std::pair<std::string, std::uint32_t>> groups;
  for (const cluster::Member& member : members) {
    for (const cluster::GroupShare& share : member.groups) {
      if (!flags.context || flags.context == share.context) groups.emplace(share.context, share.partitions);
    }
  }
  if (groups.empty()) {
    throw std::runtime_error(fmt::format("no live node is in {}/{} under the prefix {}", flags.service,
                                         flags.context.value_or("*"), proto::in_quotes(flags.etcd.prefix)));
  }

  int status = kSucceeded;
  for (const auto& [context, partitions] : groups) {
    const cluster::LeaseGroup group{flags.service, context, partitions};
    try {
      const std::vector<cluster::Lease> leases = store->leases(group);
      const GroupRoutes shown{group, cluster::RouteTable(group, members, leases)};
      flags.json ? print_group_json(flags, shown) : print_group(flags, shown);
    } catch (const cluster::StoreError& error) {
      complain(error.what());  // such as nodes that count the partitions differently; the other groups are still shown
      status = kFailed;
    }
  }
  return status;
}

}  // namespace

void add_partitions_command(Command& program) {
  const auto flags = std::make_shared<PartitionsFlags>();
  Command partitions = program.subcommand("partitions", "Show which node owns which partition of a service");
  partitions.details(
      "OWNS counts the leases that a node holds, ASSIGNED those that are meant for it; they differ during a handover.");
  partitions.text("SERVICE", "NAME", flags->service, "The service's name").required();
  partitions.texts("--etcd", "URL", flags->etcd.endpoints, "An etcd member, as http(s)://HOST:PORT; repeatable")
      .required();
  partitions.text("--context", "NAME", flags->context, "Only this lease group");
  const Flag all = partitions.toggle("--all", flags->all, "A line for each partition, with its fencing token");
  partitions.texts("--key", "KEY", flags->keys, "A line for this key's partition; repeatable").excludes(all);
  partitions.toggle("--json", flags->json, "A JSON object for each lease group");
  partitions.text("--etcd-prefix", "TEXT", flags->etcd.prefix, "The prefix of the keys");
  partitions.text("--etcd-ca", "FILE", flags->etcd.ca_file, "The authority that signed etcd's certificate");
  partitions.text("--etcd-certificate", "FILE", flags->etcd.certificate_file, "A client certificate");
  partitions.text("--etcd-key", "FILE", flags->etcd.key_file, "The client certificate's key");
  partitions.text("--etcd-user", "NAME", flags->etcd.user, "The user, for an etcd with authentication");
  partitions.text("--etcd-password", "TEXT", flags->etcd.password, "Its password; other users can see arguments")
      .environment("MX_ETCD_PASSWORD");
  partitions.seconds("--timeout", flags->timeout, "How long to wait for each etcd member");
  partitions.action([flags] { return list_partitions(*flags); });
}

}  // namespace mx::cli
