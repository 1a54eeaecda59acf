// One shard's part of --max-memory, and what it does as memory gets short. Shard thread.
#pragma once

#include "dataplane/shard/shared_state.h"

namespace mx::dataplane {

class MemoryAccount {
 public:
  MemoryAccount(SharedState& shared, const BlockPool& pool)
      : limit_bytes_(shared.settings.max_memory_bytes),
        slack_bytes_(std::min<std::int64_t>(512 * 1024, limit_bytes_ / 128 / shared.settings.shards)),
        pool_(pool),
        all_(shared.memory),
        queues_(shared.queue_budget),
        input_(shared.input_budget) {}

  // Of the pool's blocks, these hold input. The rest count as queues.
  void add_input(std::int64_t bytes) { input_bytes_ += bytes; }

  // The shared figures may lag a little, so that their cache lines are seldom written.
  void publish_if_changed_much() { publish(slack_bytes_); }
  void publish(std::int64_t slack_bytes = 0) {
    all_.publish(pool_.balance_bytes(), slack_bytes);
    queues_.publish(pool_.balance_bytes() - input_bytes_, slack_bytes);
    input_.publish(input_bytes_, slack_bytes);
  }

  std::int64_t free_queue_bytes() const { return queues_.free_bytes(pool_.balance_bytes() - input_bytes_); }
  bool input_is_short() const { return input_.free_bytes(input_bytes_) < 0; }
  // A large frame that is finished goes into a queue however full that is, so none may grow now.
  bool is_tight() const {
    return is_memory_tight(all_.free_bytes(pool_.balance_bytes()), free_queue_bytes(), limit_bytes_);
  }

  // Input that was read before a hold took effect must be kept, and many held senders must not add up to the limit.
  std::size_t read_limit_bytes() const {
    const std::int64_t free_bytes = all_.free_bytes(pool_.balance_bytes());
    if (free_bytes < 0) return 256;
    const bool is_short = free_bytes < limit_bytes_ / 3 * 2 || input_.free_bytes(input_bytes_) < limit_bytes_ / 16 * 3;
    return is_short ? 16 * 1024 : SIZE_MAX;
  }

  // Queues are judged only after they were written, so a turn must not fill them without end.
  void start_turn() {
    constexpr std::int64_t kMiB = proto::kMiB;
    turn_ends_at_bytes_ = pool_.balance_bytes() + std::clamp(limit_bytes_ / 16, kMiB, 16 * kMiB);
  }
  bool turn_has_taken_enough() const { return pool_.balance_bytes() > turn_ends_at_bytes_; }

 private:
  const std::int64_t limit_bytes_;
  const std::int64_t slack_bytes_;
  const BlockPool& pool_;
  BudgetShare all_;
  BudgetShare queues_;
  BudgetShare input_;
  std::int64_t input_bytes_ = 0;
  std::int64_t turn_ends_at_bytes_ = 0;
};

}  // namespace mx::dataplane
