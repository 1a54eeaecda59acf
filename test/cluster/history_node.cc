// A node that writes down everything it does, for test_processes.py to judge. The main thread waits for signals; one
// thread works on every partition it can claim, and another sends commands.
//
//   history_node NAME PARTITIONS LEASE_MS ETCD_URL,... HOST:PORT,...     (LEASE_MS 0: the default settings)
//
// SIGUSR1 starts the commands and SIGUSR2 ends them; SIGTERM drains. Times are CLOCK_BOOTTIME, in nanoseconds.
#include <unistd.h>

#include <csignal>
#include <sstream>
#include <thread>

#include "multiplexer/cluster/etcd_lease_store.h"
#include "multiplexer/cluster/node.h"
#include "multiplexer/endpoint.h"

namespace multiplexer::cluster {
namespace {

using namespace std::chrono_literals;

// One write for a line, so that a kill leaves no half of one.
template <typename... Fields>
void record(const char* kind, const Fields&... fields) {
  std::ostringstream line;
  line << kind << ' ' << monotonic_now().count();
  ((line << ' ' << fields), ...);
  line << '\n';
  const std::string text = line.str();
  if (write(STDOUT_FILENO, text.data(), text.size()) < 0) std::abort();
}

std::vector<std::string> split_at_commas(const std::string& list) {
  std::vector<std::string> items;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

// The time is read before the claim is asked, so a freeze in between cannot make the record wrong.
void record_work(std::uint32_t partition, const Claim& claim) {
  const Duration at = monotonic_now();
  if (claim.valid()) record("work", partition, claim.token(), at.count());
}

void work_on_everything(PartitionOwnership& ownership) {
  std::vector<Claim> claims;
  for (std::uint32_t partition = 0; partition < ownership.group().partitions; ++partition) {
    record_work(partition, claims.emplace_back(ownership.claim(partition)));
  }
  std::this_thread::sleep_for(std::max<Duration>(20ms, ownership.group().partitions * 1ms));
  for (std::uint32_t partition = 0; partition < claims.size(); ++partition) record_work(partition, claims[partition]);
}

NodeOptions history_options(char** argv) {
  NodeOptions options{.service = "test", .name = argv[1], .peer_type = 200, .forward_type = 300, .reply_type = 301};
  EtcdOptions etcd{split_at_commas(argv[4])};
  if (const Duration lease = std::chrono::milliseconds(std::stoi(argv[3])); lease > 0s) {
    options.cluster = {.lease_ttl = lease,
                       .renew_interval = std::min<Duration>(lease / 6, 1s),
                       .member_ttl = lease,
                       .heartbeat_interval = std::min<Duration>(lease / 6, 1s),
                       .reconcile_interval = 250ms,
                       .route_refresh_interval = 250ms};
    etcd.request_timeout = lease / 5;
  }
  options.store = std::make_shared<EtcdLeaseStore>(etcd);
  for (const std::string& broker : split_at_commas(argv[5])) options.brokers.push_back(parse_endpoint(broker));
  options.observer = {
      .on_renewal = [](const RenewalRound& round) { record("round", round.leases, round.lost, round.failed); },
      .on_error = [](const std::string& text) { record("error", text); }};
  return options;
}

int run_history_node(char** argv) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  const std::string name = argv[1];
  const auto partitions = static_cast<std::uint32_t>(std::stoi(argv[2]));
  ClusterNode node(history_options(argv));
  PartitionedRouter& router = node.add_group({
      .context = "work",
      .partitions = partitions,
      .handler =
          [partitions](const Command& command, const Claim& claim) {
            record("ran", command.id, partition_of(command.key, partitions));
            std::this_thread::sleep_for(2ms);
            record_work(partition_of(command.key, partitions), claim);
            return std::string();
          },
      .callbacks = {[](const Lease& lease) { record("gain", lease.partition, lease.token); },
                    [](const Lease& lease, LossReason why) { record("loss", lease.partition, to_string(why)); }},
  });
  node.start();
  record("ready", node.id());

  std::atomic<bool> running = true;
  std::atomic<bool> sending = false;
  std::thread worker([&] {
    while (running) work_on_everything(node.ownership("work"));
  });
  std::thread sender([&] {
    for (int number = 0; running; std::this_thread::sleep_for(10ms)) {
      if (!sending) continue;
      const std::string id = name + "-" + std::to_string(++number);
      record("sent", id);
      router.submit({.key = id, .id = id},
                    [id](const CommandResult& result) { record("result", id, describe(result)); });
    }
  });

  for (int received = 0; sigwait(&signals, &received) == 0 && received != SIGTERM;) sending = received == SIGUSR1;
  sending = false;
  const bool clean = node.drain();
  running = false;
  worker.join();
  sender.join();
  return clean ? 0 : 1;
}

}  // namespace
}  // namespace multiplexer::cluster

int main(int argc, char** argv) { return argc == 6 ? multiplexer::cluster::run_history_node(argv) : 2; }
