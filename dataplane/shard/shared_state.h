// All that the shards and the control thread share. It outlives them.
#pragma once

#include <atomic>
#include <deque>

#include "dataplane/memory/block_pool.h"
#include "dataplane/memory/budget.h"
#include "dataplane/queue/queue_memory.h"
#include "dataplane/queue/retained_store.h"
#include "dataplane/shard/commands.h"
#include "dataplane/shard/counters.h"
#include "dataplane/shard/doorbell.h"
#include "dataplane/shard/spin.h"
#include "proto/bounds.h"

namespace mx::dataplane {

struct Settings {
  std::uint64_t broker_id = 1;
  unsigned shards = 1;
  Duration silence_timeout = std::chrono::seconds(90);
  BusyPoll busy_poll;
  std::size_t max_message_bytes = proto::kMaxMessageBytes;
  std::int64_t max_memory_bytes = INT64_MAX;
};

// Whether --max-memory is passed, or queues have passed their half of it and the last eighth has begun.
constexpr bool is_memory_tight(std::int64_t free_bytes, std::int64_t free_queue_bytes, std::int64_t limit_bytes) {
  return free_bytes < 0 || (free_queue_bytes < 0 && free_bytes < limit_bytes / 8);
}

// What other threads may reach of one shard.
struct PerShard {
  explicit PerShard(unsigned shards) : mailboxes(shards) {}

  Doorbell doorbell;
  MpscQueue<Command> commands;
  std::vector<MpscList<Block>> mailboxes;  // by sending shard: chunks of messages
  BlockPool pool;
  QueueMemory queue_memory{pool};
  ShardCounters counters;
};

struct SharedState {
  static constexpr std::int64_t kRecordsInFlightBytes = 32 << 20;
  static constexpr std::int64_t kRecordsHoldFromBytes = 8 << 20;  // senders wait for --record from here

  SharedState(const Settings& settings, const Clock& clock)
      : settings(settings),
        clock(clock),
        memory(settings.max_memory_bytes),
        queue_budget(settings.max_memory_bytes / 2),
        input_budget(settings.max_memory_bytes / 4) {
    for (unsigned shard = 0; shard < settings.shards; ++shard) shards.emplace_back(settings.shards);
  }

  const Settings settings;
  const Clock& clock;
  Budget memory;        // --max-memory: queues, mail, input, filters and connections
  Budget queue_budget;  // of that, queues, mail and retained values: as it runs out, the largest queues are full sooner
  Budget input_budget;  // of that, partial frames and held input: beyond it, large frames grow one at a time
  RetainedStore retained{memory, queue_budget, settings.broker_id};
  Budget records{kRecordsInFlightBytes};           // from the shards to the control thread and the file
  Budget offers{kRecordsInFlightBytes};            // from there to taps
  std::atomic<bool> has_served_new_peers = false;  // so that consumers which come back may have missed something
  std::deque<PerShard> shards;
  Doorbell control_doorbell;
  MpscQueue<Notice> notices;
};

}  // namespace mx::dataplane
