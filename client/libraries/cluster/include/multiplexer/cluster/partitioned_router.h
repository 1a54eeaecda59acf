// Runs a command on the owner of its partition: here, or through the cluster channel. Any thread; a thread of its own
// tries waiting commands again.
#pragma once

#include <condition_variable>

#include "multiplexer/cluster/channel.h"
#include "multiplexer/cluster/command_runner.h"

namespace multiplexer::cluster {

class Backlog;
struct Routed;

// What to do with a command that surely has not run, when its owner is unknown, unreachable or at
// max_in_flight_per_peer.
enum class Fallback {
  kWait,        // try again until the deadline
  kRunLocally,  // without the lease: this gives up exclusion for availability
};

// Commands that are under way at the same time may run in any order.
class PartitionedRouter {
 public:
  // The runner and the channel must outlive the router.
  PartitionedRouter(CommandRunner& runner, ClusterChannel& channel, Fallback fallback = Fallback::kWait);
  // stop(), then waits for the commands that are running or forwarded.
  ~PartitionedRouter();

  void submit(Command command, ResultCallback done);
  // submit(), and waits. Throws std::logic_error in a handler, which could wait for itself; not for callbacks either.
  CommandResult execute(Command command);

  // False when commands are still under way at the timeout.
  bool wait_until_idle(Duration timeout);
  // Waiting and later commands end as not run, kDraining.
  void stop();

 private:
  using RoutedPtr = std::shared_ptr<Routed>;

  void attempt(const RoutedPtr& routed);
  void forward(const RoutedPtr& routed, NodeId owner);
  void on_result(const RoutedPtr& routed, CommandResult result);
  void on_unsent(const RoutedPtr& routed, CommandResult result);
  void wait(const RoutedPtr& routed, CommandResult result);
  void finish(const RoutedPtr& routed, CommandResult result);
  bool others_wait_for(NodeId peer);
  Duration retry_due();

  CommandRunner& runner_;
  PartitionOwnership& ownership_;
  const ClusterOptions& options_;
  ClusterChannel& channel_;
  const Fallback fallback_;
  std::atomic<std::uint64_t> last_forward_id_;

  std::mutex mutex_;
  std::condition_variable idle_;
  std::size_t under_way_ = 0;  // max_queued_commands at most
  bool stopped_ = false;
  const std::unique_ptr<Backlog> backlog_;

  const std::unique_ptr<Ticker> retries_;
};

}  // namespace multiplexer::cluster
