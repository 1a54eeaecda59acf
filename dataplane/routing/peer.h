// One shard's view of a welcomed peer, on whichever shard its connection lives.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "dataplane/routing/key_filter.h"
#include "dataplane/routing/rules_table.h"

namespace mx::dataplane {

inline constexpr unsigned kMaxShards = 256;

// Names one connection for good: a stream's number is used again, but not with the same generation.
struct ConnectionHandle {
  std::uint32_t stream : 24 = 0;
  std::uint32_t shard : 8 = 0;
  std::uint32_t generation = 0;

  bool operator==(const ConnectionHandle&) const = default;
  std::uint64_t key() const { return std::uint64_t{generation} << 32 | std::uint64_t{shard} << 24 | stream; }
};

struct Paths {
  bool any = true;
  bool all = true;
  bool last_resort = false;
};

// What the control thread says about a peer.
struct PeerDescription {
  std::uint64_t id = 0;
  ConnectionHandle connection;
  PeerTypeIndex type = kUnknownPeerType;
  Paths paths;
  std::shared_ptr<const KeyFilters> filters;  // null for none
  std::uint64_t identity = 0;                 // the hash of the one that it gave, which stands for its id in OWNER
  bool takes_markers = false;
  bool wants_recipients = false;
};

enum class Room : std::uint8_t {
  kFlowing,
  kBlocked,   // its socket takes no more, but the queue does
  kCrowded,   // so does this queue, but ANY prefers other candidates
  kFullHold,  // queue the frame, then hold its sender
  kFullDrop,  // drop the frame
};

constexpr bool has_room(Room room) { return room <= Room::kCrowded; }

// What the owning shard says about a peer's queue.
struct QueueStatus {
  Room room = Room::kFlowing;
  Room urgent_room = Room::kFlowing;  // for what passes a pause; otherwise the same
  Room latest_room = Room::kFlowing;  // for what a rule with `latest` brings, which only memory limits
  Instant last_progress;
};

struct Peer : PeerDescription {
  QueueStatus queue;
  std::uint32_t position = 0;        // among its group's members
  std::uint64_t joined_version = 0;  // of its group, when it came or last changed

  // Its place in the turn for ANY.
  std::int64_t served = 0;
  Peer* earlier = nullptr;
  Peer* later = nullptr;

  struct Waiter {
    ConnectionHandle sender;
    Instant since;
  };
  struct Holds {
    std::vector<Waiter> waiters;  // this shard's connections that are held until it has room
    Duration waited{};            // by those that have gone on since, in all
  };
  std::unique_ptr<Holds> holds;  // null until the first
  std::uint32_t untold_drops = 0;
  std::uint32_t untold_type = 0;  // of those

  const KeyFilter* filter_for(std::uint32_t message_type) const {
    return filters ? filters->find(message_type) : nullptr;
  }
};

}  // namespace mx::dataplane
