// example-counter: counters that are each kept by one node at a time, through joins, drains and crashes. The main
// thread waits for a signal; commands run on the node's worker and callbacks on the ownership's thread.
#include <getopt.h>

#include <csignal>
#include <filesystem>
#include <iostream>

#include "client/libraries/cluster/example/journal.h"
#include "multiplexer/cluster/etcd_lease_store.h"
#include "multiplexer/cluster/node.h"
#include "multiplexer/endpoint.h"

namespace counter {
namespace {

namespace cluster = multiplexer::cluster;
using multiplexer::ThreadedClient;

// From counter.rules.
constexpr std::uint32_t kNodePeer = 400;
constexpr std::uint32_t kClientPeer = 401;
constexpr std::uint32_t kAdd = 400;
constexpr std::uint32_t kValue = 401;
constexpr std::uint32_t kError = 402;
constexpr std::uint32_t kForward = 403;
constexpr std::uint32_t kForwardReply = 404;
constexpr std::uint32_t kPartitions = 32;

constexpr const char* kUsage =
    "usage: example-counter serve --broker HOST:PORT... --state FOLDER [--etcd URL...] [--name NAME]\n"
    "       example-counter add --broker HOST:PORT... KEY...\n"
    "Without --etcd there can be one node only, and FOLDER must be new. SIGTERM drains a node.\n";

struct Flags {
  std::vector<std::pair<std::string, std::uint16_t>> brokers;
  std::vector<std::string> etcd;
  std::string name = "counter";
  std::string state;
  std::vector<std::string> words;
};

// The journals of the partitions that this node owns.
class Counters {
 public:
  explicit Counters(std::string folder) : folder_(std::move(folder)) { std::filesystem::create_directories(folder_); }

  void load(const cluster::Lease& lease) {
    auto journal = std::make_shared<Journal>(folder_ + "/" + std::to_string(lease.partition), lease.token);
    const std::lock_guard lock(mutex_);
    journals_[lease.partition] = std::move(journal);
  }

  void forget(const cluster::Lease& lease) {
    const std::lock_guard lock(mutex_);
    journals_.erase(lease.partition);
  }

  std::uint64_t add(const std::string& key) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Journal> journal = journals_.at(cluster::partition_of(key, kPartitions));
    lock.unlock();  // a partition's commands never run at the same time
    return journal->add(key);
  }

 private:
  const std::string folder_;
  std::mutex mutex_;
  std::map<std::uint32_t, std::shared_ptr<Journal>> journals_;
};

void route(cluster::PartitionedRouter& router, ThreadedClient& client, const multiplexer::IncomingMessage& request) {
  if (request.third->type() != kAdd) return;
  router.submit({.key = request.third->key(), .type = "add", .trace = request.third->workflow()},
                [&client, request](const cluster::CommandResult& result) {
                  const bool done = result.status == cluster::Status::kDone;
                  auto reply = client.new_message(done ? kValue : kError, done ? result.body : describe(result));
                  reply.set_to(request.third->sender());
                  reply.set_references(request.third->id());
                  try {
                    client.send(reply, request.second);
                  } catch (const multiplexer::NotConnected&) {
                    std::cerr << "stopped before a reply could be sent\n";
                  }
                });
}

int serve(const Flags& flags) {
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);  // before any thread starts

  Counters counters(flags.state);
  cluster::PartitionedRouter* router = nullptr;
  ThreadedClient* client = nullptr;
  cluster::ClusterNode node({
      .service = "counter",
      .name = flags.name,
      .brokers = flags.brokers,
      .peer_type = kNodePeer,
      .forward_type = kForward,
      .reply_type = kForwardReply,
      .store =
          flags.etcd.empty() ? nullptr : std::make_shared<cluster::EtcdLeaseStore>(cluster::EtcdOptions{flags.etcd}),
      .on_message = [&](const multiplexer::IncomingMessage& request) { route(*router, *client, request); },
  });
  client = &node.client();
  router = &node.add_group({
      .context = "counts",
      .partitions = kPartitions,
      .handler =
          [&](const cluster::Command& command, const cluster::Claim& claim) {
            return std::to_string(counters.add(command.key)) + " (" + flags.name + ", token " +
                   std::to_string(claim.token()) + ")";
          },
      .callbacks = {.on_gain = [&](const cluster::Lease& lease) { counters.load(lease); },
                    .on_loss = [&](const cluster::Lease& lease, cluster::LossReason) { counters.forget(lease); }},
  });
  node.start();
  std::cout << flags.name << " is ready" << std::endl;

  int received = 0;
  sigwait(&stop_signals, &received);
  return node.drain() ? 0 : 1;
}

int add(const Flags& flags) {
  ThreadedClient client(kClientPeer);
  if (client.connect_all(flags.brokers) == 0) throw multiplexer::NotConnected();
  for (std::size_t index = 1; index < flags.words.size(); ++index) {
    auto request = client.new_message(kAdd);
    request.set_key(flags.words[index]);
    const auto reply = client.query(request, 40).check().third;  // longer than the nodes' forward_timeout
    if (reply->type() != kValue) throw std::runtime_error(reply->message());
    std::cout << flags.words[index] << " = " << reply->message() << std::endl;
  }
  return 0;
}

int run(int argc, char** argv) {
  const option known[] = {{"broker", required_argument, nullptr, 'b'}, {"etcd", required_argument, nullptr, 'e'},
                          {"name", required_argument, nullptr, 'n'},   {"state", required_argument, nullptr, 's'},
                          {"help", no_argument, nullptr, 'h'},         {}};
  Flags flags;
  for (int flag = 0; (flag = getopt_long(argc, argv, "", known, nullptr)) != -1;) {
    if (flag == 'b') flags.brokers.push_back(multiplexer::parse_endpoint(optarg, 1980));
    if (flag == 'e') flags.etcd.emplace_back(optarg);
    if (flag == 'n') flags.name = optarg;
    if (flag == 's') flags.state = optarg;
    if (flag == 'h' || flag == '?') {
      (flag == 'h' ? std::cout : std::cerr) << kUsage;
      return flag == 'h' ? 0 : 2;
    }
  }
  flags.words.assign(argv + optind, argv + argc);
  if (!flags.brokers.empty() && !flags.words.empty()) {
    if (flags.words[0] == "serve" && flags.words.size() == 1 && !flags.state.empty()) return serve(flags);
    if (flags.words[0] == "add" && flags.words.size() > 1) return add(flags);
  }
  std::cerr << kUsage;
  return 2;
}

}  // namespace
}  // namespace counter

int main(int argc, char** argv) {
  try {
    return counter::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "example-counter: " << error.what() << "\n";
    return 1;
  }
}
