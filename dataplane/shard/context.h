// What every part of one shard works with. Shard thread.
#pragma once

#include "dataplane/routing/peer_table.h"
#include "dataplane/shard/shared_state.h"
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
  void count_drop(DropReason reason, const proto::Envelope& message, PeerTypeIndex peer_type, bool is_error = true);
  // For whole frames that were routed already. The broker's own are no loss, unless they are reports.
  void count_dropped_frames(DropReason reason, std::string_view frames, PeerTypeIndex peer_type);

  // Tells the shared budget of this shard's blocks, unless they differ by less than `slack_bytes` from what it knows.
  void publish_memory(std::int64_t slack_bytes) {
    const std::int64_t change_bytes = pool.balance_bytes() - published_memory_bytes;
    if (std::abs(change_bytes) <= slack_bytes) return;
    shared.memory.add(change_bytes);
    published_memory_bytes += change_bytes;
  }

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

  Instant now;  // read once a turn
  Phase phase = Phase::kServing;
  std::shared_ptr<const RulesTable> rules;
  PeerTable peers;
  proto::EnvelopeParser spare_parser;  // for looking into frames while the reader's own is in use
  std::uint64_t last_message_id;
  std::int64_t published_memory_bytes = 0;
};

}  // namespace mx::dataplane
