// What every part of one shard works with. Shard thread.
#pragma once

#include "dataplane/routing/peer_table.h"
#include "dataplane/shard/memory_account.h"
#include "proto/envelope.h"

namespace mx::dataplane {

enum class Phase : std::uint8_t {
  kServing,
  kLeaving,    // nobody new is let in
  kUnrouted,   // input is dropped; mail is still on its way
  kFinishing,  // all is queued; each connection gets end of stream behind it
};

struct ShardContext {
  ShardContext(SharedState& shared, unsigned shard, Transport& transport,
               std::shared_ptr<const RulesTable> first_rules);

  void set_rules(std::shared_ptr<const RulesTable> table);
  void tell_control(Notice notice);

  // An envelope from the broker, with a fresh id.
  proto::Envelope own_envelope(std::uint32_t type, std::uint64_t to = 0) {
    return {.id = ++last_message_id, .sender = settings.broker_id, .to = to, .type = type};
  }

  SharedState& shared;
  const Settings settings;
  const unsigned shard;
  Transport& transport;
  BlockPool& pool;
  ShardCounters& counters;
  QueueMemory& queue_memory = shared.shards[shard].queue_memory;
  MemoryAccount memory{shared, pool};

  Instant now;  // read once a turn
  Phase phase = Phase::kServing;
  std::shared_ptr<const RulesTable> rules;
  ChangeNumber applied_change = 0;
  std::vector<RetainedType*> retained;  // by type; null for one that has never been retained
  PeerTable peers;
  proto::EnvelopeParser spare_parser;  // for looking into frames while the reader's own is in use
  std::uint64_t last_message_id;
};

}  // namespace mx::dataplane
