// The owner's end of a topic. Any thread hands commands in; its own thread looks after the held ones.
#include "multiplexer/cluster/command_intake.h"

#include "client/libraries/cluster/ticker.h"
#include "client/libraries/cluster/wire.h"
#include "proto/text.h"

namespace multiplexer::cluster {
namespace {
constexpr Duration kHeldPoll = std::chrono::milliseconds(10);
}

CommandIntake::CommandIntake(CommandRunner& runner)
    : runner_(runner), ticker_(std::make_unique<Ticker>([this] { return advance_all(); })) {
  ticker_->start();
}

CommandIntake::~CommandIntake() { stop(); }

void CommandIntake::handle(const std::string& event, ReplySink reply) {
  const PartitionOwnership& ownership = runner_.ownership();
  std::optional<WireCommand> decoded = decode_command(event);
  if (!decoded) {
    return ownership.membership().observer().error(ownership.group().context +
                                                   ": dropped an event on the topic that is not a command");
  }
  Held held{std::make_shared<const Command>(std::move(decoded->command)), nullptr};
  if (decoded->header.no_reply) {
    held.done = [&ownership, command = held.command](const CommandResult& result) {
      if (result.status == Status::kDone) return;
      ownership.membership().observer().error(ownership.group().context + ": the command for key " +
                                              mx::proto::in_quotes(command->key) + ": " + describe(result));
    };
  } else {
    held.done = [reply = std::move(reply), id = decoded->header.forward_id](const CommandResult& result) {
      reply(encode_reply(id, result));
    };
  }

  const std::uint32_t partition = partition_of(held.command->key, ownership.group().partitions);
  Refusals refusals;
  {
    const std::lock_guard lock(mutex_);
    // Behind any that are held for the partition, even if it is served by now.
    std::deque<Held>& queue = queues_[partition];
    queue.push_back(std::move(held));
    ++held_;
    advance(partition, queue, refusals);
    if (held_ > ownership.membership().options().max_queued_commands) {
      refusals.emplace_back(std::move(queue.back().done), Reason::kOverloaded);
      queue.pop_back();
      --held_;
    }
    if (queue.empty()) {
      queues_.erase(partition);
    } else if (held_ == 1) {
      ticker_->wake();
    }
  }
  refuse(refusals);
}

// Under the lock.
void CommandIntake::advance(std::uint32_t partition, std::deque<Held>& queue, Refusals& refusals) {
  for (; !queue.empty(); queue.pop_front(), --held_) {
    Held& held = queue.front();
    const Reason refusal = stopped_ ? Reason::kDraining : runner_.admit(held.command, held.done);
    if (refusal == Reason::kNotOwner) {
      const auto routes = runner_.ownership().routes();
      const auto owner = routes->owner(partition);
      const NodeId self = runner_.ownership().membership().node();
      if (!owner || (owner->holder == self && routes->assignee(partition) == self)) return;
      if (held.predecessor == 0) held.predecessor = owner->token;
      if (held.predecessor == owner->token || owner->holder == self) return;
      // Another node has gained the partition, and may have run later commands: to run these would reorder them.
      for (Held& overtaken : queue) refusals.emplace_back(std::move(overtaken.done), refusal);
      held_ -= queue.size();
      return queue.clear();
    }
    if (refusal != Reason::kNone) refusals.emplace_back(std::move(held.done), refusal);
  }
}

Duration CommandIntake::advance_all() {
  Refusals refusals;
  std::unique_lock lock(mutex_);
  for (auto& [partition, queue] : queues_) advance(partition, queue, refusals);
  std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
  const Duration pause = queues_.empty() ? std::chrono::hours(1) : kHeldPoll;
  lock.unlock();
  refuse(refusals);
  return pause;
}

void CommandIntake::refuse(const Refusals& refusals) const {
  const NodeId self = runner_.ownership().membership().node();
  for (const auto& [done, reason] : refusals) done(CommandResult::not_run(reason, self));
}

std::size_t CommandIntake::held() const {
  const std::lock_guard lock(mutex_);
  return held_;
}

void CommandIntake::refuse_strays() {
  const auto routes = runner_.ownership().routes();
  const NodeId self = runner_.ownership().membership().node();
  Refusals refusals;
  std::unique_lock lock(mutex_);
  for (auto& [partition, queue] : queues_) {
    if (routes->assignee(partition).value_or(self) == self) continue;
    for (Held& stray : queue) refusals.emplace_back(std::move(stray.done), Reason::kNotOwner);
    held_ -= queue.size();
    queue.clear();
  }
  std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
  lock.unlock();
  refuse(refusals);
}

void CommandIntake::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  ticker_->stop();
  advance_all();
}

}  // namespace multiplexer::cluster
