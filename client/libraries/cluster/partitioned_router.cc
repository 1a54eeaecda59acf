// Runs a command on the owner of its partition. A command is in one place at a time (a caller, the channel, a worker or
// the backlog), and that place's thread takes it a step further.
#include "multiplexer/cluster/partitioned_router.h"

#include <future>
#include <random>

#include "client/libraries/cluster/backlog.h"
#include "client/libraries/cluster/checks.h"
#include "client/libraries/cluster/ticker.h"
#include "client/libraries/cluster/wire.h"

namespace multiplexer::cluster {
namespace {

// Forward ids count up from here, so those of two routers do not meet, and never reach 0.
std::uint64_t random_start() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(1, std::uint64_t{1} << 63)(device);
}

bool ownership_is_moving(Reason reason) { return reason == Reason::kNotOwner || reason == Reason::kDraining; }

}  // namespace

PartitionedRouter::PartitionedRouter(CommandRunner& runner, ClusterChannel& channel, Fallback fallback)
    : runner_(runner),
      ownership_(runner.ownership()),
      options_(ownership_.membership().options()),
      channel_(channel),
      fallback_(fallback),
      last_forward_id_(random_start()),
      backlog_(std::make_unique<Backlog>()),
      retries_(std::make_unique<Ticker>([this] { return retry_due(); })) {
  retries_->start();
}

PartitionedRouter::~PartitionedRouter() {
  stop();
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [this] { return under_way_ == 0; });
}

void PartitionedRouter::submit(Command command, ResultCallback done) {
  default_deadline(command, options_.forward_timeout);
  Reason refusal = Reason::kNone;
  {
    const std::lock_guard lock(mutex_);
    if (stopped_) {
      refusal = Reason::kDraining;
    } else if (under_way_ >= options_.max_queued_commands) {
      refusal = Reason::kOverloaded;
    } else {
      ++under_way_;
    }
  }
  if (refusal != Reason::kNone) {
    const ServiceMembership& membership = ownership_.membership();
    return deliver(done, CommandResult::not_run(refusal, membership.node()), membership.observer());
  }
  const std::uint32_t partition = partition_of(command.key, ownership_.group().partitions);
  attempt(std::make_shared<Routed>(
      Routed{std::make_shared<const Command>(std::move(command)), std::move(done), partition}));
}

CommandResult PartitionedRouter::execute(Command command) {
  if (CommandRunner::on_worker()) throw std::logic_error("execute() in a handler could wait for itself: use submit()");
  const auto result = std::make_shared<std::promise<CommandResult>>();
  std::future<CommandResult> future = result->get_future();
  submit(std::move(command), [result](CommandResult value) { result->set_value(std::move(value)); });
  return future.get();
}

bool PartitionedRouter::wait_until_idle(Duration timeout) {
  std::unique_lock lock(mutex_);
  return idle_.wait_for(lock, timeout, [this] { return under_way_ == 0; });
}

void PartitionedRouter::stop() {
  std::vector<RoutedPtr> waiting;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    waiting = backlog_->take_all();
  }
  retries_->stop();
  const NodeId self = ownership_.membership().node();
  for (const RoutedPtr& routed : waiting) finish(routed, CommandResult::not_run(Reason::kDraining, self));
}

void PartitionedRouter::attempt(const RoutedPtr& routed) {
  const NodeId self = ownership_.membership().node();
  const Reason refusal =
      runner_.admit(routed->command, [this, routed](CommandResult result) { on_result(routed, std::move(result)); });
  if (refusal == Reason::kNone) return;
  if (!ownership_is_moving(refusal)) return finish(routed, CommandResult::not_run(refusal, self));

  const auto routes = ownership_.routes();
  const auto owner = routes->owner(routed->partition);
  // Routes older than a lease say nothing sure. They are still worth a try when the alternative is only to wait.
  const bool stale = ownership_.membership().clock()() - routes->read_at() >= options_.lease_ttl;
  if (!owner || owner->holder == self || (stale && fallback_ == Fallback::kRunLocally)) {
    return on_unsent(routed, CommandResult::not_run(Reason::kOwnerUnknown));
  }
  forward(routed, owner->holder);
}

void PartitionedRouter::forward(const RoutedPtr& routed, NodeId owner) {
  if (!routed->has_waited() && others_wait_for(owner)) {
    return wait(routed, CommandResult::not_run(Reason::kPeerBusy, owner));
  }
  const Command& command = *routed->command;
  const std::uint64_t id = ++last_forward_id_;
  std::optional<std::string> request = encode_command({id, ownership_.group().context}, command);
  if (!request) return finish(routed, CommandResult::not_run(Reason::kTooLarge));
  const Duration timeout = time_left(command.deadline);
  if (timeout <= Duration::zero()) return finish(routed, CommandResult::not_run(Reason::kDeadlinePassed));

  const auto on_reply = [this, routed, owner](const ChannelReply& reply) {
    if (others_wait_for(owner)) retries_->wake();
    if (reply.outcome == ChannelReply::Outcome::kUnsent) {
      return on_unsent(routed, CommandResult::not_run(Reason::kUnreachable, owner));
    }
    if (reply.outcome == ChannelReply::Outcome::kNoReply) {
      ownership_.suspect_routes();
      return finish(routed, CommandResult::unknown(Reason::kNoReply, owner));
    }
    std::optional<WireReply> decoded = decode_reply(reply.bytes);
    on_result(routed, decoded ? std::move(decoded->result) : CommandResult::unknown(Reason::kMalformed, owner));
  };
  if (!channel_.forward(owner, std::move(*request), command.trace, timeout, on_reply)) {
    on_unsent(routed, CommandResult::not_run(Reason::kPeerBusy, owner));
  }
}

void PartitionedRouter::on_result(const RoutedPtr& routed, CommandResult result) {
  if (result.status == Status::kNotRun && ownership_is_moving(result.reason)) return wait(routed, std::move(result));
  if (routed->has_waited()) {
    const std::lock_guard lock(mutex_);
    backlog_->open(routed->partition);
  }
  finish(routed, std::move(result));
}

void PartitionedRouter::on_unsent(const RoutedPtr& routed, CommandResult result) {
  if (fallback_ == Fallback::kRunLocally) {
    ownership_.suspect_routes();
    const Reason refusal =
        runner_.admit_unowned(routed->command, [this, routed](CommandResult ran) { finish(routed, std::move(ran)); });
    if (refusal != Reason::kNone) finish(routed, CommandResult::not_run(refusal, ownership_.membership().node()));
  } else {
    wait(routed, std::move(result));
  }
}

void PartitionedRouter::wait(const RoutedPtr& routed, CommandResult result) {
  if (result.reason != Reason::kPeerBusy) ownership_.suspect_routes();
  if (time_left(routed->command->deadline) > kReplyMargin) {
    const std::lock_guard lock(mutex_);
    if (!stopped_) {
      if (backlog_->empty()) retries_->wake();
      routed->refusal = std::move(result);
      return backlog_->add(routed);
    }
  }
  finish(routed, std::move(result));
}

void PartitionedRouter::finish(const RoutedPtr& routed, CommandResult result) {
  deliver(routed->done, std::move(result), ownership_.membership().observer());
  const std::lock_guard lock(mutex_);
  if (--under_way_ == 0) idle_.notify_all();
}

bool PartitionedRouter::others_wait_for(NodeId peer) {
  const std::lock_guard lock(mutex_);
  return backlog_->waits_for(peer);
}

Duration PartitionedRouter::retry_due() {
  std::unique_lock lock(mutex_);
  const std::vector<RoutedPtr> expired = backlog_->take_expired();
  const std::vector<RoutedPtr> due = backlog_->take_due(channel_);
  const Duration pause = backlog_->empty() ? std::chrono::hours(1) : kFirstRetryPause;
  lock.unlock();
  for (const RoutedPtr& routed : expired) finish(routed, routed->refusal);
  for (const RoutedPtr& routed : due) attempt(routed);
  return pause;
}

}  // namespace multiplexer::cluster
