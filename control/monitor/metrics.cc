#include "control/monitor/metrics.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>

#include "control/monitor/consumers.h"
#include "control/monitor/exposition.h"
#include "control/monitor/health.h"

namespace mx::control {
namespace {

using dataplane::Counter;
using dataplane::PeerTypeGauges;
using dataplane::PerShard;
using dataplane::ShardCounters;
using dataplane::SharedState;
using dataplane::Traffic;

const std::chrono::duration<double> kStartedAt = std::chrono::system_clock::now().time_since_epoch();

template <typename Read>
std::uint64_t sum_over_shards(const SharedState& shared, Read read) {
  std::uint64_t sum = 0;
  for (const PerShard& shard : shared.shards) sum += read(shard.counters);
  return sum;
}

std::uint64_t sum_of(const SharedState& shared, Counter ShardCounters::*counter) {
  return sum_over_shards(shared, [&](const ShardCounters& shard) { return (shard.*counter).get(); });
}

// By name, since a reload can give a name to another number.
using ByName = std::map<std::string, std::uint64_t>;

void add_series(Exposition& out, const char* label, const ByName& values) {
  for (const auto& [name, value] : values) out.value(value, {{label, name}});
}

void add_traffic(Exposition& out, const SharedState& shared, const dataplane::RulesTable& rules) {
  const auto add = [&](Counter Traffic::*counter, const char* total, const char* by_type, const std::string& help) {
    ByName values;
    std::uint64_t sum = 0;
    for (const dataplane::MessageType& type : rules.types()) {
      const std::uint64_t value =
          sum_over_shards(shared, [&](const auto& shard) { return shard.received_by_type.read(type.index, counter); });
      if (value > 0 || type.index == dataplane::kUnknownType) values[type.name] += value;
      sum += value;
    }
    out.metric(total, help + ".").value(sum);
    add_series(out.metric(by_type, help + ", by type."), "type", values);
  };
  add(&Traffic::messages, "mx_messages_received_total", "mx_messages_by_type_total",
      "Frames from peers, except welcomes and heartbeats");
  add(&Traffic::bytes, "mx_received_bytes_total", "mx_bytes_by_type_total", "Bytes of those frames, with headers");
  out.metric("mx_messages_delivered_total", "Copies queued for peers.")
      .value(sum_of(shared, &ShardCounters::delivered_messages));
}

void add_drops(Exposition& out, const SharedState& shared, const dataplane::RulesTable& rules) {
  std::map<Labels, std::uint64_t> drops;
  for (const PerShard& shard : shared.shards) {
    for (const auto* entry = shard.counters.drops.newest(); entry != nullptr; entry = entry->older) {
      const dataplane::DropKind kind = entry->kind;
      // A kind from rules newer than these shows at the next scrape.
      if (kind.type >= rules.types().size() || kind.peer_type >= rules.peer_types().size()) continue;
      drops[{{"reason", std::string(name_of(kind.reason))},
             {"type", rules.types()[kind.type].name},
             {"peer_type", rules.peer_types()[kind.peer_type].name}}] += entry->count.get();
    }
  }
  out.metric("mx_messages_dropped_total", "Messages that a recipient did not get.");
  for (const auto& [labels, count] : drops) out.value(count, labels);
}

void add_freshness(Exposition& out, const SharedState& shared, const dataplane::RulesTable& rules) {
  using dataplane::RetainedType;
  const auto add = [&](const char* name, const char* help, Counter RetainedType::*counter) {
    ByName values;
    shared.retained.for_each([&](dataplane::TypeIndex index, const RetainedType& type) {
      if (index < rules.types().size()) values[rules.types()[index].name] += (type.*counter).get();
    });
    add_series(out.metric(name, help), "type", values);
  };
  add("mx_retained_keys", "Keys that have a retained value.", &RetainedType::keys);
  add("mx_retained_bytes", "What counts against retain_bytes.", &RetainedType::frame_bytes);
  add("mx_retained_forgotten_total", "Values forgotten for retain_bytes or --max-memory.", &RetainedType::forgotten);
  out.metric("mx_throttled_seconds_total", "Time that senders were paused for their rates, summed over senders.")
      .value(static_cast<double>(sum_of(shared, &ShardCounters::throttled_ns)) / 1e9);
}

void add_peers(Exposition& out, const SharedState& shared, const Status& status) {
  const std::vector<dataplane::PeerType>& types = status.rules->peer_types();
  const auto add = [&](const char* name, const char* help, auto read) {
    ByName values;
    for (dataplane::PeerTypeIndex index = 0; index < types.size(); ++index) {
      if (types[index].in_file || status.peers.contains(index)) values[types[index].name] += read(index);
    }
    add_series(out.metric(name, help), "peer_type", values);
  };
  const auto gauge = [&](Counter PeerTypeGauges::*counter) {
    return [&shared, counter](dataplane::PeerTypeIndex index) {
      return sum_over_shards(shared, [&](const auto& shard) { return shard.by_peer_type.read(index, counter); });
    };
  };
  add("mx_peers", "Welcomed peers.",
      [&](auto index) { return status.peers.contains(index) ? status.peers.at(index) : 0; });
  const std::vector<bool> routed_to = types_routed_to(*status.rules);
  add("mx_consumers_checksum",
      "A sum of the ids of the peers that rules route to, which is alike on brokers that have the same ones.",
      [&](auto index) { return routed_to[index] && status.peers.contains(index) ? status.peer_ids_sum.at(index) : 0; });
  add("mx_queued_messages", "Frames that wait for peers' sockets.", gauge(&PeerTypeGauges::queued_messages));
  add("mx_queued_bytes", "Bytes that wait for peers' sockets.", gauge(&PeerTypeGauges::queued_bytes));
  add("mx_held_senders", "Senders that wait for a full peer of this type.", gauge(&PeerTypeGauges::held_senders));
  out.metric("mx_wait_for_room_seconds_total", "Time that senders were paused for a full peer, summed over senders.")
      .value(static_cast<double>(sum_of(shared, &ShardCounters::wait_for_room_ns)) / 1e9);

  out.metric("mx_discarded_input_bytes_total", "Input that was half a frame, or held back, when its connection closed.")
      .value(sum_of(shared, &ShardCounters::discarded_input_bytes));
  out.metric("mx_connections", "Connections, welcomed or not.").value(status.connections);
  out.metric("mx_connections_closed_total", "Connections that ended.");
  for (std::size_t reason = 0; reason < dataplane::kCloseReasonNames.size(); ++reason) {
    out.value(sum_over_shards(shared, [&](const auto& shard) { return shard.closes[reason].get(); }),
              {{"reason", std::string(dataplane::kCloseReasonNames[reason])}});
  }
}

void add_times(Exposition& out, const SharedState& shared, const Status& status) {
  out.metric("mx_time_in_broker_seconds", "From reading a message to writing it, sampled.", "histogram");
  const auto& bounds = dataplane::Histogram::kUpperSeconds;
  std::uint64_t count = 0;
  for (std::size_t bucket = 0; bucket <= bounds.size(); ++bucket) {
    count += sum_over_shards(shared, [&](const auto& shard) { return shard.time_in_broker.buckets[bucket].get(); });
    out.value(count, {{"le", bucket < bounds.size() ? fmt::format("{}", bounds[bucket]) : "+Inf"}}, "_bucket");
  }
  const auto sum_ns = sum_over_shards(shared, [](const auto& shard) { return shard.time_in_broker.sum_ns.get(); });
  out.value(static_cast<double>(sum_ns) / 1e9, {}, "_sum");
  out.value(count, {}, "_count");

  out.metric("mx_shard_busy_seconds_total", "Time in turns that found work.");
  for (unsigned shard = 0; shard < shared.shards.size(); ++shard) {
    out.value(static_cast<double>(shared.shards[shard].counters.busy_ns.get()) / 1e9,
              {{"shard", std::to_string(shard)}});
  }
  out.metric("mx_event_loop_lag_seconds", "How late a loop is for its next turn.");
  out.value(dataplane::to_seconds(lag_behind(shared, status.next_turn_due)), {{"loop", "control"}});
  for (unsigned shard = 0; shard < shared.shards.size(); ++shard) {
    out.value(dataplane::to_seconds(lag_of(shared, shared.shards[shard])), {{"loop", std::to_string(shard)}});
  }
}

void add_state(Exposition& out, const SharedState& shared, const Status& status) {
  out.metric("mx_memory_used_bytes", "What counts against --max-memory.")
      .value(std::max<std::int64_t>(shared.memory.used_bytes(), 0));
  out.metric("mx_memory_limit_bytes", "--max-memory.").value(shared.memory.limit_bytes());
  out.metric("mx_rules_info", "The rules in force.").value(1, {{"fingerprint", status.fingerprint}});
  out.metric("mx_rules_file_failing", "1 while the file on disk is refused.").value(int{status.rules_file_failing});
  out.metric("mx_recording_active", "1 while a recording runs.").value(int{status.recording});
  out.metric("mx_recording_dropped_total", "Records that a slow disk or tap lost.")
      .value(status.dropped_records + sum_of(shared, &ShardCounters::recording_dropped));
  out.metric("mx_stopping", "1 during a stop.").value(int{status.stopping});
  out.metric("mx_build_info", "The broker's version.").value(1, {{"version", MX_VERSION}});
}

// Linux 6.2 gives the count as the folder's size. Listing it instead takes time for each connection.
std::uint64_t open_descriptors() {
  if (struct stat folder{}; stat("/proc/self/fd", &folder) == 0 && folder.st_size > 0) return folder.st_size;
  std::error_code ignored;
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd", ignored), {});
}

void add_process(Exposition& out) {
  timespec cpu{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
  std::uint64_t virtual_pages = 0;
  std::uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  out.metric("process_cpu_seconds_total", "User and system CPU time.")
      .value(static_cast<double>(cpu.tv_sec) + static_cast<double>(cpu.tv_nsec) / 1e9);
  out.metric("process_resident_memory_bytes", "Resident memory.").value(resident_pages * getpagesize());
  out.metric("process_virtual_memory_bytes", "Virtual memory.").value(virtual_pages * getpagesize());
  out.metric("process_open_fds", "Open descriptors.").value(open_descriptors());
  out.metric("process_max_fds", "The limit on open descriptors.").value(descriptors.rlim_cur);
  out.metric("process_start_time_seconds", "When the process started, since 1970.").value(kStartedAt.count());
}

}  // namespace

std::string render_metrics(const SharedState& shared, const Status& status, const NetworkFigures& network) {
  Exposition out;
  add_traffic(out, shared, *status.rules);
  add_drops(out, shared, *status.rules);
  add_freshness(out, shared, *status.rules);
  add_peers(out, shared, status);
  out.metric("mx_accept_failures_total", "Times that accepting a connection failed.").value(network.accept_failures);
  add_times(out, shared, status);
  add_state(out, shared, status);
  for (const BackendMetric& metric : network.more) {
    if (metric.name != out.name()) out.metric(metric.name, metric.help);
    out.value(metric.value, metric.labels);
  }
  add_process(out);
  return out.take_text();
}

}  // namespace mx::control
