// Runs one lease group's commands on worker threads, each under a claim on its partition. Any thread.
#pragma once

#include "multiplexer/cluster/command.h"
#include "multiplexer/cluster/ownership.h"

namespace multiplexer::cluster {

// Returns the reply's body. The commands of one partition run on one thread, in the order they were admitted.
using CommandHandler = std::function<std::string(const Command&, const Claim&)>;

class CommandRunner {
 public:
  // Starts ClusterOptions::workers threads. The ownership must outlive the runner.
  CommandRunner(PartitionOwnership& ownership, CommandHandler handler);
  ~CommandRunner();

  // Admits the command if its partition is served here: from then on it is work in hand, and `done` is called.
  // Otherwise returns why not: kNotOwner, kDraining, kDeadlinePassed or kOverloaded.
  [[nodiscard]] Reason admit(std::shared_ptr<const Command> command, ResultCallback done);
  // The same without the lease: the handler's claim is not granted, and its token is 0.
  [[nodiscard]] Reason admit_unowned(std::shared_ptr<const Command> command, ResultCallback done);

  // Waits for the handlers that are running; what has not started ends as kDraining. Not from a handler.
  void stop();

  // Whether the calling thread is a worker of any runner.
  static bool on_worker();

  PartitionOwnership& ownership() const { return ownership_; }

 private:
  struct Job;
  struct Worker;

  Reason enqueue(Job job, std::uint32_t partition);
  void work(Worker& worker);
  CommandResult run(const Job& job) const;

  PartitionOwnership& ownership_;
  const CommandHandler handler_;
  std::atomic<std::size_t> queued_ = 0;
  std::atomic<bool> stopped_ = false;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace multiplexer::cluster
