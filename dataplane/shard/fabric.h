// All that the shards and the control thread share. It outlives them.
#pragma once

#include <deque>

#include "dataplane/shard/block_pool.h"
#include "dataplane/shard/budget.h"
#include "dataplane/shard/commands.h"
#include "dataplane/shard/counters.h"
#include "dataplane/shard/doorbell.h"
#include "proto/bounds.h"

namespace mx::dataplane {

struct Settings {
  std::uint64_t broker_id = 1;
  unsigned shards = 1;
  Duration silence_timeout = std::chrono::seconds(90);
  Duration busy_poll{};           // Duration::max() never sleeps
  bool forwards = true;           // see Transport::forward()
  bool forwards_for_all = false;  // also for senders whose welcome does not allow it
  std::size_t max_message_bytes = proto::kMaxMessageBytes;
  std::int64_t max_memory_bytes = INT64_MAX;
};

// One shard's end of the fabric.
struct Port {
  explicit Port(unsigned shards) : mailboxes(shards) {}

  Doorbell doorbell;
  Inbox<Command> commands;
  std::vector<HandOver<Block>> mailboxes;  // by sending shard: chunks of letters
  BlockPool pool;
  ShardCounters counters;
};

struct Fabric {
  static constexpr std::int64_t kRecordsInFlightBytes = 32 << 20;

  Fabric(const Settings& settings, const Clock& clock)
      : settings(settings), clock(clock), memory(settings.max_memory_bytes) {
    for (unsigned shard = 0; shard < settings.shards; ++shard) ports.emplace_back(settings.shards);
  }

  const Settings settings;
  const Clock& clock;
  Budget memory;                          // queues, mail, partial frames, held input and filters
  Budget records{kRecordsInFlightBytes};  // from the shards to the control thread
  Budget offers{kRecordsInFlightBytes};   // from there to taps
  std::deque<Port> ports;
  Doorbell control_doorbell;
  Inbox<Notice> notices;
};

}  // namespace mx::dataplane
