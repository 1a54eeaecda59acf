// The lease store on etcd. Any thread.
//
//   PREFIX SERVICE/members/NODE                  the member as JSON, on an etcd lease
//   PREFIX SERVICE/groups/CONTEXT/size           the number of partitions
//   PREFIX SERVICE/groups/CONTEXT/holders/NODE   the lease time in nanoseconds; each renewal writes it again
//   PREFIX SERVICE/groups/CONTEXT/partitions/N   the holder; the key's revision is the fencing token
//
// Partitions are not put on etcd's leases, whose timers run on its leader alone: a leader that was frozen or cut off
// can confirm a renewal that its successor never hears of, or revoke a lease that was renewed there. Here a lease has
// expired once the reader's own clock has seen the holder's record unchanged for the lease time, and it is taken in a
// transaction that checks that the record still is. That rests on linearizable transactions and on clock rates alone.
#include "multiplexer/cluster/etcd_lease_store.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "client/libraries/cluster/checks.h"
#include "client/libraries/cluster/etcd_client.h"
#include "proto/text.h"

namespace multiplexer::cluster {
namespace {

using Json = nlohmann::json;

// A transaction holds 128 operations by default, its nested ones included.
constexpr std::size_t kMaxHoldersCollected = 16;

struct EtcdEntry {
  std::string name;  // the key without the folder that was read
  std::string value;
  std::uint64_t revision = 0;
};

std::uint64_t stored_number(std::string_view text, std::string_view where) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw StoreError("etcd has " + mx::proto::in_quotes(text) + " at " + mx::proto::in_quotes(where) +
                     ", where a number belongs");
  }
  return number;
}

// The gateway writes 64-bit numbers as strings, and leaves out every field that is zero or empty.
std::uint64_t number_field(const Json& object, const char* name) {
  return stored_number(object.value(name, "0"), name);
}

Json range_of(const std::string& folder) {
  std::string end = folder;
  ++end.back();
  return {{"key", to_base64(folder)}, {"range_end", to_base64(end)}};
}

std::vector<EtcdEntry> entries_of(const Json& range, const std::string& folder) {
  std::vector<EtcdEntry> entries;
  if (!range.contains("kvs")) return entries;
  for (const Json& pair : range.at("kvs")) {
    entries.push_back({from_base64(pair.at("key").get<std::string>()).erase(0, folder.size()),
                       from_base64(pair.value("value", "")), number_field(pair, "mod_revision")});
  }
  return entries;
}

Json put_operation(const std::string& key, std::uint64_t value) {
  return {{"request_put", {{"key", to_base64(key)}, {"value", to_base64(std::to_string(value))}}}};
}

Json delete_operation(const std::string& key) { return {{"request_delete_range", {{"key", to_base64(key)}}}}; }

// Revision 0 stands for a key that does not exist.
Json unchanged(const std::string& key, std::uint64_t revision) {
  return {{"key", to_base64(key)}, {"target", "MOD"}, {"result", "EQUAL"}, {"mod_revision", std::to_string(revision)}};
}

Json only_if(const std::vector<Json>& conditions, const Json& operation) {
  return {{"request_txn", {{"compare", conditions}, {"success", Json::array({operation})}}}};
}

std::string member_record(const Member& member) {
  Json groups = Json::array();
  for (const GroupShare& share : member.groups) {
    groups.push_back({{"context", share.context}, {"partitions", share.partitions}, {"draining", share.draining}});
  }
  return Json{{"name", member.name}, {"groups", groups}}.dump();
}

Member member_of(const EtcdEntry& entry) {
  const Json record = Json::parse(entry.value);
  Member member{stored_number(entry.name, "members/"), record.at("name").get<std::string>(), {}};
  for (const Json& share : record.at("groups")) {
    member.groups.push_back({share.at("context").get<std::string>(), share.at("partitions").get<std::uint32_t>(),
                             share.value("draining", false)});
  }
  return member;
}

template <typename Call>
auto with_store_errors(const Call& call) {
  try {
    return call();
  } catch (const Json::exception& error) {
    throw StoreError("cannot read what etcd holds: " + mx::proto::printable(error.what()));
  }
}

}  // namespace

struct EtcdLeaseStore::State {
  struct Registration {
    std::uint64_t etcd_lease = 0;
    std::string record;  // as last written; empty when it must be written again
  };
  struct Sighting {
    std::uint64_t revision = 0;
    Duration first_seen_at{};
  };
  struct Holder {
    std::uint64_t revision = 0;
    bool live = false;
  };
  struct Snapshot {
    std::uint64_t size_revision = 0;
    std::map<NodeId, Holder> holders;
    std::map<std::uint32_t, Lease> leases;

    Holder holder(NodeId node) const { return holders.contains(node) ? holders.at(node) : Holder{}; }
  };

  State(EtcdOptions options, Clock monotonic)
      : prefix(options.prefix), client(std::move(options)), clock(std::move(monotonic)) {}

  std::string members_folder(const std::string& service) const {
    check_name("service", service);
    return prefix + service + "/members/";
  }

  std::string group_folder(const LeaseGroup& group) const {
    group.validate();
    return prefix + group.service + "/groups/" + group.context + "/";
  }

  static Snapshot parse(const LeaseGroup& group, const std::vector<EtcdEntry>& entries) {
    Snapshot snapshot;
    for (const EtcdEntry& entry : entries) {
      if (entry.name == "size") {
        check_stored_partitions(group, stored_number(entry.value, entry.name));
        snapshot.size_revision = entry.revision;
      } else if (entry.name.starts_with("partitions/")) {
        const std::uint64_t number = stored_number(entry.name.substr(entry.name.find('/') + 1), entry.name);
        if (number >= group.partitions) continue;
        const auto partition = static_cast<std::uint32_t>(number);
        snapshot.leases[partition] = {partition, stored_number(entry.value, entry.name), entry.revision};
      }
    }
    return snapshot;
  }

  Snapshot read(const LeaseGroup& group) {
    const std::string folder = group_folder(group);
    const Duration asked_at = clock();
    const std::vector<EtcdEntry> entries = entries_of(client.call("kv/range", range_of(folder)), folder);
    const Duration answered_at = clock();  // after the holder began the renewal that this read shows
    Snapshot snapshot = parse(group, entries);

    const std::lock_guard lock(mutex);
    std::map<NodeId, Sighting>& seen = sightings[folder];
    for (const EtcdEntry& entry : entries) {
      if (!entry.name.starts_with("holders/")) continue;
      const NodeId node = stored_number(entry.name.substr(entry.name.find('/') + 1), entry.name);
      const Duration ttl(stored_number(entry.value, entry.name));
      Sighting& sighting = seen[node];
      if (sighting.revision != entry.revision) sighting = {entry.revision, answered_at};
      snapshot.holders[node] = {entry.revision, asked_at - sighting.first_seen_at < ttl};
    }
    std::erase_if(seen, [&](const auto& entry) { return !snapshot.holders.contains(entry.first); });
    return snapshot;
  }

  const std::string prefix;
  EtcdClient client;
  const Clock clock;

  std::mutex mutex;                                             // never held across a request
  std::map<std::string, Registration> registrations;            // by key
  std::map<std::string, std::map<NodeId, Sighting>> sightings;  // by group folder
};

EtcdLeaseStore::EtcdLeaseStore(EtcdOptions options, Clock clock)
    : state_(std::make_unique<State>(std::move(options), std::move(clock))) {}

EtcdLeaseStore::~EtcdLeaseStore() = default;

void EtcdLeaseStore::heartbeat(const std::string& service, const Member& member, Duration ttl) {
  with_store_errors([&] {
    const std::string key = state_->members_folder(service) + std::to_string(member.id);
    const std::string record = member_record(member);
    std::unique_lock lock(state_->mutex);
    State::Registration known = state_->registrations[key];
    lock.unlock();

    if (known.etcd_lease != 0) {
      const Json answer = state_->client.call("lease/keepalive", {{"ID", std::to_string(known.etcd_lease)}});
      if (number_field(answer, "TTL") == 0) known = {};
    }
    if (known.record == record) return;
    if (known.etcd_lease == 0) {
      const auto seconds = std::chrono::ceil<std::chrono::seconds>(ttl).count();
      known.etcd_lease = number_field(state_->client.call("lease/grant", {{"TTL", std::to_string(seconds)}}), "ID");
    }
    state_->client.call(
        "kv/put", {{"key", to_base64(key)}, {"value", to_base64(record)}, {"lease", std::to_string(known.etcd_lease)}});
    lock.lock();
    state_->registrations[key] = {known.etcd_lease, record};
  });
}

void EtcdLeaseStore::leave(const std::string& service, NodeId node) {
  const std::string key = state_->members_folder(service) + std::to_string(node);
  {
    const std::lock_guard lock(state_->mutex);
    state_->registrations.erase(key);  // its etcd lease runs out by itself
  }
  state_->client.call("kv/deleterange", {{"key", to_base64(key)}});
}

std::vector<Member> EtcdLeaseStore::members(const std::string& service) {
  return with_store_errors([&] {
    const std::string folder = state_->members_folder(service);
    std::vector<Member> live;
    std::map<std::string, std::string> records;
    for (const EtcdEntry& entry : entries_of(state_->client.call("kv/range", range_of(folder)), folder)) {
      live.push_back(member_of(entry));
      records[folder + entry.name] = entry.value;
    }
    std::sort(live.begin(), live.end(), [](const Member& a, const Member& b) { return a.id < b.id; });

    // A heartbeat only keeps the etcd lease alive. It would not notice a record of ours that was deleted, or
    // overwritten by an older write that arrived late.
    const std::lock_guard lock(state_->mutex);
    for (auto& [key, registration] : state_->registrations) {
      if (key.starts_with(folder) && records[key] != registration.record) registration.record.clear();
    }
    return live;
  });
}

std::vector<Lease> EtcdLeaseStore::leases(const LeaseGroup& group) {
  return with_store_errors([&] {
    const State::Snapshot snapshot = state_->read(group);
    std::vector<Lease> live;
    for (const auto& [partition, lease] : snapshot.leases) {
      if (snapshot.holder(lease.holder).live) live.push_back(lease);
    }
    return live;
  });
}

std::vector<Lease> EtcdLeaseStore::acquire(const LeaseGroup& group, NodeId node,
                                           std::span<const std::uint32_t> partitions, Duration ttl) {
  check_batch(group, partitions);
  return with_store_errors([&] {
    const std::string folder = state_->group_folder(group);
    const auto holder_key = [&](NodeId holder) { return folder + "holders/" + std::to_string(holder); };
    State::Snapshot snapshot = state_->read(group);
    if (snapshot.size_revision == 0) {
      const Json fix_size = only_if({unchanged(folder + "size", 0)}, put_operation(folder + "size", group.partitions));
      state_->client.call("kv/txn", fix_size.at("request_txn"));
      snapshot = state_->read(group);  // another node may have been first, with another number
    }

    std::vector<Json> operations;
    std::vector<std::uint32_t> attempted;
    for (const std::uint32_t partition : std::set<std::uint32_t>(partitions.begin(), partitions.end())) {
      const std::string key = folder + "partitions/" + std::to_string(partition);
      const Lease before = snapshot.leases[partition];
      std::vector<Json> conditions = {unchanged(key, before.token)};
      if (before.token != 0 && before.holder != node) {
        const State::Holder holder = snapshot.holder(before.holder);
        if (holder.live) continue;
        conditions.push_back(unchanged(holder_key(before.holder), holder.revision));
      }
      operations.push_back(only_if(conditions, put_operation(key, node)));
      attempted.push_back(partition);
    }
    std::vector<Lease> taken;
    if (attempted.empty()) return taken;

    // etcd evaluates the conditions of all nested transactions before it applies any, so these deletions do not
    // disturb those above.
    for (const auto& [other, holder] : snapshot.holders) {
      if (holder.live || other == node || operations.size() == attempted.size() + kMaxHoldersCollected) continue;
      const std::string key = holder_key(other);
      operations.push_back(only_if({unchanged(key, holder.revision)}, delete_operation(key)));
    }
    operations.push_back(put_operation(holder_key(node), ttl.count()));

    const Json answer = state_->client.call("kv/txn", {{"success", operations}});
    const std::uint64_t token = number_field(answer.at("header"), "revision");
    for (std::size_t index = 0; index < attempted.size(); ++index) {
      if (answer.at("responses").at(index).at("response_txn").value("succeeded", false)) {
        taken.push_back({attempted[index], node, token});
      }
    }
    return taken;
  });
}

std::vector<Lease> EtcdLeaseStore::renew(const LeaseGroup& group, NodeId node, Duration ttl) {
  return with_store_errors([&] {
    const std::string folder = state_->group_folder(group);
    const Json operations = Json::array({put_operation(folder + "holders/" + std::to_string(node), ttl.count()),
                                         Json{{"request_range", range_of(folder)}}});
    const Json answer = state_->client.call("kv/txn", {{"success", operations}});
    const State::Snapshot snapshot =
        State::parse(group, entries_of(answer.at("responses").at(1).at("response_range"), folder));
    std::vector<Lease> held;
    for (const auto& [partition, lease] : snapshot.leases) {
      if (lease.holder == node) held.push_back(lease);
    }
    return held;
  });
}

void EtcdLeaseStore::release(const LeaseGroup& group, std::span<const Lease> leases) {
  const std::string folder = state_->group_folder(group);
  std::vector<Json> operations;
  for (const Lease& lease : leases) {
    const std::string key = folder + "partitions/" + std::to_string(lease.partition);
    operations.push_back(only_if({unchanged(key, lease.token)}, delete_operation(key)));
  }
  if (!operations.empty()) state_->client.call("kv/txn", {{"success", operations}});
}

}  // namespace multiplexer::cluster
