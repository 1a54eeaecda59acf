// Runs one lease group's commands, each under a claim on its partition. Any thread admits; its workers run.
#include "multiplexer/cluster/command_runner.h"

#include <condition_variable>
#include <deque>
#include <thread>

#include "client/libraries/cluster/checks.h"
#include "client/libraries/cluster/wire.h"
#include "lib/thread.h"

namespace multiplexer::cluster {
namespace {
thread_local bool is_worker_thread = false;
}

struct CommandRunner::Job {
  std::shared_ptr<const Command> command;
  Claim claim;
  ResultCallback done;
};

struct CommandRunner::Worker {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Job> jobs;
  std::thread thread;
};

CommandRunner::CommandRunner(PartitionOwnership& ownership, CommandHandler handler)
    : ownership_(ownership), handler_(std::move(handler)) {
  if (!handler_) throw std::invalid_argument("lease group " + ownership.group().context + " needs a handler");
  for (std::size_t index = 0; index < ownership.membership().options().workers; ++index) {
    Worker* worker = workers_.emplace_back(std::make_unique<Worker>()).get();
    worker->thread = mx::start_thread("mx-command", [this, worker] { work(*worker); });
  }
}

CommandRunner::~CommandRunner() { stop(); }

Reason CommandRunner::admit(std::shared_ptr<const Command> command, ResultCallback done) {
  if (time_left(command->deadline) <= Duration::zero()) return Reason::kDeadlinePassed;
  const std::uint32_t partition = partition_of(command->key, ownership_.group().partitions);
  Claim claim = ownership_.claim(partition);
  if (!claim) return ownership_.draining() || stopped_ ? Reason::kDraining : Reason::kNotOwner;
  return enqueue({std::move(command), std::move(claim), std::move(done)}, partition);
}

Reason CommandRunner::admit_unowned(std::shared_ptr<const Command> command, ResultCallback done) {
  if (time_left(command->deadline) <= Duration::zero()) return Reason::kDeadlinePassed;
  const std::uint32_t partition = partition_of(command->key, ownership_.group().partitions);
  return enqueue({std::move(command), Claim(), std::move(done)}, partition);
}

Reason CommandRunner::enqueue(Job job, std::uint32_t partition) {
  Worker& worker = *workers_[partition % workers_.size()];
  const std::lock_guard lock(worker.mutex);
  if (stopped_) return Reason::kDraining;
  if (++queued_ > ownership_.membership().options().max_queued_commands) {
    --queued_;
    return Reason::kOverloaded;
  }
  worker.jobs.push_back(std::move(job));
  worker.changed.notify_one();
  return Reason::kNone;
}

void CommandRunner::stop() {
  if (stopped_.exchange(true)) return;
  for (const auto& worker : workers_) {
    const std::lock_guard lock(worker->mutex);
    worker->changed.notify_one();
  }
  for (const auto& worker : workers_) worker->thread.join();
}

bool CommandRunner::on_worker() { return is_worker_thread; }

void CommandRunner::work(Worker& worker) {
  is_worker_thread = true;
  for (;;) {
    std::unique_lock lock(worker.mutex);
    worker.changed.wait(lock, [&] { return stopped_ || !worker.jobs.empty(); });
    if (worker.jobs.empty()) return;
    const Job job = std::move(worker.jobs.front());
    worker.jobs.pop_front();
    --queued_;
    lock.unlock();
    // Still under the claim, so that a drain also waits for the reply to be sent.
    deliver(job.done, run(job), ownership_.membership().observer());
  }
}

CommandResult CommandRunner::run(const Job& job) const {
  const NodeId self = ownership_.membership().node();
  if (time_left(job.command->deadline) <= Duration::zero()) {
    return CommandResult::not_run(Reason::kDeadlinePassed, self);
  }
  if (stopped_) return CommandResult::not_run(Reason::kDraining, self);
  if (job.claim && !job.claim.valid()) return CommandResult::not_run(Reason::kNotOwner, self);

  CommandResult result{Status::kDone, Reason::kNone, {}, self, job.claim.token()};
  try {
    result.body = handler_(*job.command, job.claim);
  } catch (...) {
    result.status = Status::kFailed;
    result.body = current_error();
  }
  if (result.body.size() > kMaxCommandBytes) return CommandResult::unknown(Reason::kTooLarge, self);
  // Another owner may have been at work meanwhile, so neither the answer nor the effect can be vouched for.
  if (job.claim && !job.claim.valid()) return CommandResult::unknown(Reason::kLeaseLost, self);
  return result;
}

}  // namespace multiplexer::cluster
