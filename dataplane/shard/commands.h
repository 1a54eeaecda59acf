// What the control thread tells shards, and what they tell it. A connection has one request open at a time, so both
// directions are bounded by the number of connections; records and tap output have byte budgets of their own.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "dataplane/routing/peer.h"
#include "dataplane/shard/close_reason.h"
#include "dataplane/shard/record_batch.h"
#include "dataplane/transport/transport.h"

namespace mx::dataplane {

// Changes go to every shard, and are numbered from 1. A shard that has applied one sends a marker down its
// mailboxes; the change has *settled* on a shard that has every shard's marker, and so all that was routed before it.
using ChangeNumber = std::uint64_t;

struct SetRules {
  std::shared_ptr<const RulesTable> rules;
};
// Closes the connection that had the id. The newcomer is welcomed when this has settled.
struct AddPeer {
  PeerDescription peer;
  bool understands_leaving = false;
  bool wants_loss_notices = false;
  std::uint16_t heartbeat_ms = 0;  // 0 when it did not ask
  bool returns = false;            // it has tried this broker's address before
};
struct UpdatePeer {
  PeerDescription peer;
};
struct RemovePeer {
  std::uint64_t id;
  ConnectionHandle connection;
};
struct SetRecording {
  bool on = false;
  bool holds_senders = false;  // rather than drop a record
  std::size_t payload_limit_bytes = 0;
};
struct BeginStop {
  Duration routing_left;
};
struct EndRouting {};

// The rest go to one shard.

// Ends a connection's request, once every earlier change has settled.
struct Answer {
  ConnectionHandle connection;
  std::string body;
};
struct Close {
  ConnectionHandle connection;
  CloseReason reason;
};
// Frames for a tap. Those that find its queue full count as dropped records.
struct Offer {
  ConnectionHandle connection;
  std::uint64_t lost_before;  // records that did not get this far
  std::string frames;
  bool is_last;                  // a gap is then marked even if the queue is full
  std::shared_ptr<void> credit;  // returned by letting go of it
};
// Answered by Surveyed, behind every notice that earlier commands caused.
struct Survey {
  enum class Of : std::uint8_t { kNone, kOne, kAll, kHolds };
  std::uint64_t ticket;
  Of of;
  ConnectionHandle connection;  // for kOne
};
struct MemoryRelieved {};
// Drops and counts what is left, once EndRouting has settled.
struct Quit {};

using Order = std::variant<SetRules, AddPeer, UpdatePeer, RemovePeer, SetRecording, BeginStop, EndRouting, Answer,
                           Close, Offer, Survey, MemoryRelieved, Quit>;

struct Command {
  ChangeNumber latest_change;  // this one, if it is a change
  Order order;
};

struct Opened {
  ConnectionHandle connection;
  proto::SocketAddress remote;
};
// A welcome or a control request. The connection is held until AddPeer, Answer or Close.
struct Requested {
  ConnectionHandle connection;
  std::uint32_t type;
  std::uint64_t id;
  std::string workflow;
  std::string payload;
  bool too_large;  // then the payload is left out
};
// It takes no more messages. Its input may still be read, until Closed.
struct Retired {
  ConnectionHandle connection;
  CloseReason reason;
};
struct Closed {
  ConnectionHandle connection;
};
struct LeavingDone {
  ConnectionHandle connection;
};
struct NewKindOfDrop {};
struct MemoryTight {};
// From any shard, so the connection may have closed since.
struct Recorded {
  ChangeNumber under_change;
  std::shared_ptr<const RecordBatch> batch;
  bool senders_wait;  // until the next SetRecording
};
struct OfferDropped {
  ConnectionHandle connection;
  std::uint64_t frames;
};
struct ConnectionReport {
  ConnectionHandle connection;
  std::uint64_t input_memory_bytes;  // with what its transport holds
  std::uint64_t queue_memory_bytes;
  std::uint64_t other_memory_bytes;     // its transport's output and state
  Duration input_idle;                  // since it last added to a partial frame or record, unless it is held
  std::optional<Duration> output_idle;  // since it last took something, while more is on its way to it
  std::uint64_t queued_messages;
  std::uint64_t queued_bytes;
  std::uint64_t received_messages;
  std::uint64_t received_bytes;
  std::uint64_t sent_messages;
  std::uint64_t sent_bytes;
  std::uint64_t dropped_messages;
  bool uses_rings;
  bool dead;  // looked at for Survey::Of::kOne only
};
// A peer, on any shard, for which this shard's senders wait or have waited.
struct HoldReport {
  ConnectionHandle reader;
  std::uint64_t held_senders;
  Duration held_time;  // summed over the senders
};
struct Surveyed {
  std::uint64_t ticket;
  std::vector<ConnectionReport> connections;
  std::vector<HoldReport> holds;       // for kAll and kHolds
  std::uint64_t dead_queue_bytes = 0;  // memory that is about to be freed
};

using Notice = std::variant<Opened, Requested, Retired, Closed, LeavingDone, NewKindOfDrop, MemoryTight, Recorded,
                            OfferDropped, Surveyed>;

}  // namespace mx::dataplane
